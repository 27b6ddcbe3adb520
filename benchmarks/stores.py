"""Puts ready-made models into a store, for benchmarks and tests of the server."""

from dataclasses import replace

from connectors.storage import Store
from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.encoding import Matrix
from streamtrain.records.profile import Profile
from streamtrain.registry.cache import ArtifactCache
from streamtrain.store.commits.entries import Fit, Registered, TrainerStarted, Version, Window
from streamtrain.store.commits.log import CommitLog


def publish(config: Config, model: Model, traffic: Matrix) -> Version:
    registry, cache = CommitLog(Store(config.store)), ArtifactCache(Store(config.store))
    cache.store.ensure()
    number, rounds = registry.refresh().versions.count + 1, model.rounds
    model = replace(model, profile=Profile.of(model.encoding, traffic, model.score(traffic)))
    version = Version(
        number=number,
        parent=None,
        promoted=True,
        fit=Fit("cold", "registered", "local", rounds, 0, rounds, rounds, len(traffic), 0, {}),
        model=cache.put_model(number, model, traffic[:8]),
        samples=SampledRows.load(None, cache, model.encoding.schema).save(cache, "samples/none"),
    )
    assert registry.try_append(
        Registered(
            version, TrainerStarted(model.encoding.schema, 1), Window(0, 1, 1), number, "published"
        )
    )
    return version
