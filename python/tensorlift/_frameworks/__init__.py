"""Handing tensors to PyTorch, NumPy and JAX, and taking them from there."""
