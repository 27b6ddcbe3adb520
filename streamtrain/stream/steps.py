"""Takes one matured window through the window step and into the registry."""

from dataclasses import dataclass

from pyspark import SparkContext

from connectors.storage import Store
from streamtrain.learning.scan import LiveModel
from streamtrain.learning.step import Candidate, Past, WindowStep, empty_reservoir
from streamtrain.registry.entries import StepPlanned, Version, WindowCommitted
from streamtrain.registry.models import read_model, write_model
from streamtrain.registry.state import RegistryState
from streamtrain.registry.tables import read_table, write_table
from streamtrain.stream.backlog import Portion
from streamtrain.stream.landed_rows import LandedRows

# Feature values that one task holds at once: about 40 MB, before the copies that it makes.
_SHARD_VALUES = 10_000_000


@dataclass(frozen=True)
class StepRunner:
    """Starts every step from the store, so a restart cannot differ from carrying on."""

    context: SparkContext
    store: Store
    step: WindowStep

    def run(
        self, plan: StepPlanned, portions: list[Portion], state: RegistryState
    ) -> WindowCommitted:
        """Writes the step's files, and gives the entry that will commit them."""
        window, schema = plan.window, self.step.schema
        served = state.live_during(window)
        past = Past(
            windows=state.windows,
            recent_aucs=state.recent_aucs,
            reservoir=read_table(self.store, state.last_commit.reservoir)
            if state.last_commit
            else empty_reservoir(schema),
            parent=read_model(self.store, state.live) if state.live else None,
            live=tuple(LiveModel(v.live_from, read_model(self.store, v)) for v in served),
        )
        shard_rows = max(1, _SHARD_VALUES // len(schema.features))
        rows = LandedRows(self.context, self.store, window.end - window.start, portions, shard_rows)
        outcome = self.step.run(window, rows, past)
        return WindowCommitted(
            plan=plan,
            counts=outcome.counts,
            quality=outcome.quality,
            scored_by=tuple(version.number for version in served),
            reservoir=write_table(
                self.store, f"reservoirs/{state.windows + 1:06}", outcome.reservoir
            ),
            version=self._write(outcome.candidate, plan, state) if outcome.candidate else None,
            reason=outcome.reason,
        )

    def _write(self, candidate: Candidate, plan: StepPlanned, state: RegistryState) -> Version:
        number = state.versions + 1
        booster, manifest = write_model(
            self.store, number, candidate.model, candidate.reference_rows
        )
        return Version(
            number=number,
            parent=state.live.number if state.live and candidate.fit.mode == "warm" else None,
            live_from=plan.window.matures,
            promoted=True,
            fit=candidate.fit,
            booster=booster,
            manifest=manifest,
        )
