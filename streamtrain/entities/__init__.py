"""The memory of each card or terminal, and the columns that it gives."""
