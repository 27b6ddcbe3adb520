"""Immutable model versions and the commit log that lists them."""
