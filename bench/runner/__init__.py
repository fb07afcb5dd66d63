"""Timing the programs, and reporting the results."""
