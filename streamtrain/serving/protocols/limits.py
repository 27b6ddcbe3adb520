"""How many rows one request may hold."""

from streamtrain.serving.http.messages import HttpError

MAX_EXPLAINED_ROWS = 1000
"""Exact contributions take milliseconds for each row."""


def check_rows(rows: int, max_rows: int, explain: bool) -> None:
    if rows > max_rows:
        raise HttpError(413, f"{rows:,} rows are over serving.max_rows, {max_rows:,}: send fewer")
    if explain and rows > MAX_EXPLAINED_ROWS:
        raise HttpError(
            413, f"at most {MAX_EXPLAINED_ROWS:,} rows are explained at once: send fewer"
        )
