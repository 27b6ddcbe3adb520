"""Spark: the session, its Python workers and its logs."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Re-exports `spark_session` on first use, so that the workers' daemon does not load it."""
    if name != "spark_session":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from connectors.spark.session import spark_session

    return spark_session
