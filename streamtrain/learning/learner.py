"""What stays the same from one window step to the next."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from streamtrain.boosting.engines.contract import Engine
from streamtrain.learning.policy import Policy
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import sample_schema_of
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.workers import Workers


@dataclass
class CpuMeter:
    seconds: float = 0
    clock: Callable[[], float] = time.process_time

    @contextmanager
    def counting(self) -> Iterator[None]:
        began = self.clock()
        yield
        self.seconds += self.clock() - began


@dataclass(frozen=True)
class Learner:
    policy: Policy
    engine: Engine
    workers: Workers
    cache: ArtifactCache
    row_schema: Schema
    """The config's schema, with the features that only older versions use."""
    training_cpu: CpuMeter = field(default_factory=CpuMeter)
    """Counts this process's sampling, fitting and gating."""

    @cached_property
    def sample_schema(self) -> Schema:
        return sample_schema_of(self.row_schema)
