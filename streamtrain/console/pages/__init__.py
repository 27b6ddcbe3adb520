"""A Flask blueprint for each of the console's subjects."""
