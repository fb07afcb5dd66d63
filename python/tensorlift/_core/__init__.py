"""What every call shares and no framework is needed for: arguments, dtypes and warnings."""
