"""Spark: the session, its Python workers and its logs."""
