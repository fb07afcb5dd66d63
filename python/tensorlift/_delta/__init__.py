"""Deltas between tensors in memory, for `save_delta`, `apply_delta`, publishers and subscribers."""
