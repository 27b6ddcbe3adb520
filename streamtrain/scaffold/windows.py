"""Chooses a window's size, and how long it waits for its labels."""

import numpy as np
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.config.types import parse_duration
from streamtrain.labels.advice import count_delays, propose
from streamtrain.records import times
from streamtrain.scaffold.choices import Guess

_SIZES = ("1m", "10m", "1h", "6h", "1d", "7d", "30d")
_WANTED_ROWS, _WANTED_POSITIVES, _WANTED_WINDOWS = 2000, 10, 20


def choose_window(instants: NDArray[np.float64], labels: NDArray[np.float64], guess: Guess) -> None:
    """The shortest with enough rows and frauds to measure, if the file has enough of those."""
    span = float(np.subtract(*np.nanquantile(instants, [0.99, 0.01]))) or 1
    positive_rate = np.nanmean(labels) if guess.task == "binary" else 1
    # A window shorter than the times' own steps would hold the same rows.
    step = np.diff(np.unique(instants)).min()
    sizes = [size for size in _SIZES[:-1] if times.micros(parse_duration(size)) >= step]
    for size in (sizes := [*sizes, _SIZES[-1]]):
        windows = span / times.micros(parse_duration(size))
        if windows < _WANTED_WINDOWS and size != sizes[0]:
            break
        guess.size, guess.warmup = size, min(14, max(1, int(windows / 10)))
        rows = guess.sample.rows / windows
        if rows >= _WANTED_ROWS and rows * positive_rate >= _WANTED_POSITIVES:
            break


def choose_delays(
    instants: NDArray[np.float64],
    label_times: NDArray[np.float64] | None,
    labels: NDArray[np.float64],
    guess: Guess,
    given: str | None,
) -> None:
    # Some exports give each label its record's own time, for want of a real one.
    if label_times is None or not (label_times > instants).any():
        if given is None:
            raise UsageError(
                "nothing says when labels became known, and a backtest that learns them too soon "
                "makes every model look too good: say how long yours take, as in --label-delay 7d"
            )
        guess.label_delay = given
        return
    size, is_binary = times.micros(parse_duration(guess.size)), guess.task == "binary"
    known_at = np.where(np.isnan(label_times), instants, label_times + _label_period(guess) - 1)
    delays = known_at - (instants // size + 1) * size
    # A longer wait would leave a backtest of this file little to learn from.
    longest = np.ptp(np.quantile(instants, [0.01, 0.99])) / 1e6 / 4
    delay, horizon = propose(
        count_delays(delays[labels == 1 if is_binary else ~np.isnan(labels)]), longest
    )
    # Only a binary task with ids learns late labels, so any other must wait for them all.
    learns_late = is_binary and bool(guess.id)
    guess.label_delay = given or (delay if learns_late else horizon)
    if learns_late and parse_duration(horizon) > parse_duration(guess.label_delay):
        guess.label_horizon = horizon


def _label_period(guess: Guess) -> int:
    """A label that has only a date counts from the end of that day, so the horizon must too."""
    sources = [(f.sample, f.time, f.own_spelling or guess.spelling) for f in guess.feeds]
    periods = (
        spelling.period(column)
        for sample, name, spelling in sources or [(guess.sample, guess.label_time, guess.spelling)]
        for column in sample.columns
        if column.name == name
    )
    return max(periods, default=1)
