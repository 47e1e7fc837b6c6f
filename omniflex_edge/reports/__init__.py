"""Pure functions from records to text, tables and pages."""
