"""Tensorlift's own calls, which the package exports."""
