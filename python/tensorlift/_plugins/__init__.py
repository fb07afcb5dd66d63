"""What other programs load through their entry points, or call once they are patched."""
