"""What other programs load through their entry points."""
