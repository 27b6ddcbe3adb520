"""The `import` command's work: a model that was trained elsewhere becomes the next version."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamtrain.boosting.foreign import ForeignBooster
from streamtrain.boosting.model import Model
from streamtrain.boosting.trees import count_trees
from streamtrain.config.settings import Config
from streamtrain.errors import FitError
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.profile import Profile
from streamtrain.records.times import EARLIEST
from streamtrain.registry.importing import as_model, read_model_file
from streamtrain.registry.models import REFERENCE_ROWS, ArtifactCache, describing, plain_rows
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Fit, Imported, TrainerStarted, Version
from streamtrain.store.logs import StoreLogs


class ImportResult(msgspec.Struct, frozen=True):
    version: int
    promoted: bool
    rounds: int
    notes: list[str]
    """What was assumed, for the user to check."""


def import_model(path: Path, config: Config, promote: bool, missing: float | None) -> ImportResult:
    """It is safe while the trainer runs."""
    found, settings = read_model_file(path, "import", missing), TrainerStarted.of(config)
    logs = StoreLogs(open_store(config.store))
    cache = ArtifactCache(logs.store)
    while True:
        logs.refresh()
        logs.check_settings(settings, None)
        state, ingest = logs.commits.state, logs.ingest.state
        model = as_model(found, settings.schema, "import", cache.codes_given_out(state))
        seen = SampledRows.load(state.samples, cache, model.encoding.schema).traffic
        traffic = model.encoding.encode_table(seen) if seen else plain_rows(model)
        if not np.isfinite(scores := model.score(traffic)).all():
            raise FitError("the model gives scores that are not finite, so it is not imported")
        if seen:
            model = replace(model, profile=Profile.of(model.encoding, traffic, scores))
        logs.store.ensure()
        number, rounds = state.versions.count + 1, model.rounds
        trees = count_trees(model.booster)
        version = Version(
            number=number,
            parent=None,
            promoted=promote,
            fit=Fit("cold", "imported", "imported", rounds, 0, rounds, trees, 0, 0, {}),
            model=cache.put_model(number, model, traffic[:REFERENCE_ROWS]),
            samples=state.samples,
        )
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
        reason = f"imported from {path.name} (SHA-256 {checksum})"
        reason += "" if promote else "; it waits for `streamtrain promote`"
        at = ingest.clock if state.last_plan and ingest.clock else EARLIEST
        if logs.commits.try_append(
            Imported(describing(version, model.encoding), settings, at, reason)
        ):
            return ImportResult(number, promote, rounds, [*_notes(found, model, config)])


def _notes(found: ForeignBooster, model: Model, config: Config) -> Iterator[str]:
    if not found.has_names(config.schema.features):
        yield "it has no feature names, so its columns are taken to be schema.features, in order"
    if found.dropped_rounds:
        yield f"the {found.dropped_rounds} rounds after its best iteration are left out"
    if found.missing is None:
        yield "if it was trained with a missing value such as -999, import it with --missing"
    if config.decision.flag_share and not model.profile:
        yield "decision.flag_share needs traffic, so nothing is flagged until the next version"
