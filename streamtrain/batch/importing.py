"""The `import` command's work: a model that was trained elsewhere becomes the next version."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from streamtrain.batch.admission import Admission, judge
from streamtrain.boosting.foreign import ForeignBooster
from streamtrain.boosting.trees import count_trees
from streamtrain.config.settings import Config
from streamtrain.errors import FitError
from streamtrain.features.frozen_memory import check_kept
from streamtrain.learning import gate
from streamtrain.learning.sampling.window import SampledRows
from streamtrain.records.schema_variants import sample_schema_of, widened_for
from streamtrain.records.times import EARLIEST
from streamtrain.registry.importing import as_model, read_model_file, refuse_sentinels
from streamtrain.registry.models import ArtifactCache
from streamtrain.registry.publishing import publish
from streamtrain.store.authors import author
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Fit, Imported, TrainerStarted
from streamtrain.store.logs import StoreLogs


class ImportResult(msgspec.Struct, frozen=True):
    version: int
    promoted: bool
    rounds: int
    notes: list[str]
    """What was assumed, for the user to check."""
    outcome: str
    """What became of the version, and what to run."""
    gate: str | None


def import_model(path: Path, config: Config, promote: bool, missing: float | None) -> ImportResult:
    """It obeys the gate and the controls, as a step does. It is safe while the trainer runs."""
    found, settings = read_model_file(path, "import", missing), TrainerStarted.of(config)
    logs = StoreLogs(open_store(config.store))
    cache = ArtifactCache(logs.store)
    while True:
        logs.refresh()
        logs.check_settings(settings, None)
        state, ingest = logs.commits.state, logs.ingest.state
        model = as_model(found, settings.schema, "import", cache.codes_given_out(state))
        schema = model.encoding.schema
        check_kept(state.memory.entities, schema.frozen_columns)
        seen = SampledRows.load(
            state, cache, sample_schema_of(widened_for(settings.schema, schema))
        ).traffic
        if missing is None and seen:
            refuse_sentinels(found, model, seen, "import")
        rounds, trees = model.rounds, count_trees(model.booster)
        fit = Fit("cold", "imported", "imported", rounds, 0, rounds, trees, 0, 0, {})
        logs.store.ensure()
        result = judge(model, config, state, cache)
        control = gate.withholding(config, state.versions) if promote else None
        version = publish(
            cache,
            state.versions,
            model,
            fit,
            state.samples,
            seen,
            is_withheld=control is not None or not promote,
            comparison=result.comparison,
            objection=result.objection,
        )
        if version.objection == "not_finite":
            raise FitError("the model gives scores that are not finite, so it is not imported")
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
        admission = Admission.of(version, result, control)
        reason = admission.reason(f"imported from {path.name} (SHA-256 {checksum})")
        at = ingest.clock if state.progress.last_plan and ingest.clock else EARLIEST
        if logs.commits.try_append(Imported(version, settings, at, reason, author())):
            notes = _notes(found, config, has_traffic=bool(seen))
            return ImportResult(
                version=version.number,
                promoted=version.promoted,
                rounds=rounds,
                notes=list(notes),
                outcome=admission.outcome,
                gate=admission.verdict or None,
            )


def _notes(found: ForeignBooster, config: Config, has_traffic: bool) -> Iterator[str]:
    if not found.has_names(config.schema.features):
        yield "it has no feature names, so its columns are taken to be schema.features, in order"
    if found.dropped_rounds:
        yield f"the {found.dropped_rounds} rounds after its best iteration are left out"
    if found.missing is None and not found.is_ours:
        yield "if it was trained with a missing value such as -999, import it again with --missing"
    if config.decision.flag_share and not has_traffic:
        yield "decision.flag_share needs traffic, so nothing is flagged until the next version"
