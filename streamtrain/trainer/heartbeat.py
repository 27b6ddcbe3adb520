"""Liveness: whether the trainer's loop turns, not whether records arrive."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Heartbeat:
    patience_seconds: float
    _last_beat: float = field(default_factory=time.monotonic)
    _batch_began: float | None = None
    progress: Callable[[], object] = lambda: None
    """A step keeps the loop waiting, and is alive for as long as this keeps changing."""
    _progress_seen: object = None

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """A micro-batch can hang while the loop turns."""
        self._batch_began = time.monotonic()
        try:
            yield
        finally:
            self._batch_began = None

    @property
    def age_seconds(self) -> float:
        if (progress := self.progress()) != self._progress_seen:
            self._progress_seen = progress
            self.beat()
        return time.monotonic() - min(self._last_beat, self._batch_began or self._last_beat)

    def is_live(self) -> bool:
        return self.age_seconds < self.patience_seconds
