"""The public functions: the only code that builds what is missing, and writes reports."""
