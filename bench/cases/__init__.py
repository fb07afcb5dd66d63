"""What is measured. Each module lists its cases in CASES."""
