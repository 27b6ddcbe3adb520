"""Puts ready-made models into a store, for benchmarks and tests of the server."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.encoding import Matrix
from streamtrain.records.profile import Profile
from streamtrain.registry.models import ArtifactCache
from streamtrain.store import paths
from streamtrain.store.backends import Store, open_store
from streamtrain.store.commits.entries import (
    Fit,
    Registered,
    TrainerStarted,
    Version,
    Window,
    WindowCommitted,
)
from streamtrain.store.commits.log import CommitLog, CommitState
from streamtrain.store.cutoffs import Moment
from streamtrain.store.samples import SampleState


def publish(config: Config, model: Model, traffic: Matrix) -> Version:
    registry, cache = CommitLog(open_store(config.store)), ArtifactCache(open_store(config.store))
    cache.store.ensure()
    number, rounds = registry.refresh().versions.count + 1, model.rounds
    model = replace(model, profile=Profile.of(model.encoding, traffic, model.score(traffic)))
    version = Version(
        number=number,
        parent=None,
        promoted=True,
        fit=Fit("cold", "registered", "local", rounds, 0, rounds, rounds, len(traffic), 0, {}),
        model=cache.put_model(number, model, traffic[:8]),
        samples=SampledRows.load(CommitState(), cache, model.encoding.schema).save(
            cache, partial(paths.sample, 0), SampleState(0, Moment())
        ),
    )
    assert registry.try_append(
        Registered(
            version,
            TrainerStarted(model.encoding.schema, 1),
            Window(0, 1, 1),
            number,
            "published",
            1,
        )
    )
    return version


def window_commits(store: Store) -> Iterator[tuple[int, WindowCommitted]]:
    """Every committed window with the wall time of its commit, oldest first."""
    for logged in CommitLog(store).read():
        if isinstance(logged.entry, WindowCommitted):
            yield logged.wall_time, logged.entry
