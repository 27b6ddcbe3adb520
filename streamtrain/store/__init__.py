"""All that is stored, and the only package that knows its paths and formats."""
