"""Infers a config from a sample file."""
