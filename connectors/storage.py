"""Clients of object stores."""

import os
from datetime import timedelta
from functools import cache

from obstore.store import S3Store

# Callers wait outages out themselves, and must not stand still for minutes meanwhile.
_RETRY_TIMEOUT = timedelta(seconds=10)
_REQUEST_TIMEOUT = timedelta(minutes=2)


def s3_client(url: str) -> S3Store:
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    return _client(url, endpoint, os.getpid())


def drop_connections() -> None:
    _client.cache_clear()


@cache
def _client(url: str, endpoint: str, process: int) -> S3Store:
    """One client for each process, since Spark forks its workers and they cannot share one."""
    return S3Store.from_url(
        url,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": _REQUEST_TIMEOUT},
        retry_config={"max_retries": 4, "retry_timeout": _RETRY_TIMEOUT},
    )
