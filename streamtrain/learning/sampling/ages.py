"""A row's age counts only windows that brought something to learn, so silence forgets nothing."""

from functools import partial
from statistics import median

import numpy as np
from numpy.typing import NDArray

from streamtrain.records.spans import Spans
from streamtrain.store.commits.entries import Window
from streamtrain.store.samples import Silences

# A window is quiet with under this share of the usual rows. Quiet ones count once they add up.
_QUIET_SHARE, _ADDED_UP_SHARE = 0.02, 0.5
_USUAL_WINDOWS = 15
_SPANS_KEPT = 32


def after_window(silences: Silences, window: Window, rows: int) -> Silences:
    """`rows` is how many the window has brought to learn."""
    usual, quiet = median(silences.usual_rows or [1]), silences.quiet_rows + rows
    is_busy = rows >= _QUIET_SHARE * usual
    counts = is_busy or quiet >= _ADDED_UP_SHARE * usual
    spans = [(a, min(b, window.start)) for a, b in silences.spans if a < window.start]
    start = window.start if silences.through is None else min(silences.through, window.start)
    if start < (end := window.start if counts else window.end):
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return Silences(
        longest(spans),
        window.end,
        (*silences.usual_rows, *[rows] * is_busy)[-_USUAL_WINDOWS:],
        0 if counts else quiet,
    )


def longest(spans: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """The last is kept whatever its length, since it may be growing."""
    earlier = sorted(spans[:-1], key=lambda span: (span[1] - span[0], span))[-_SPANS_KEPT:]
    return (*sorted(earlier), *spans[-1:])


def ages_of(times: NDArray[np.int64], window: Window, spans: Spans) -> NDArray[np.float64]:
    size = window.end - window.start
    ages = ((window.end - 1 - times) // size).astype(np.float64)
    if spans:
        edges = np.array(spans) // size
        silent = np.cumsum(np.diff(edges, prepend=edges[:, :1]))
        silent_by = partial(np.interp, xp=edges.ravel(), fp=silent)
        ages -= silent_by(window.end // size) - silent_by(times // size + 1)
    return np.maximum(ages, 0)
