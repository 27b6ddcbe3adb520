"""The one way from records and versions to their columns, scores and decisions.

A server has a second form of the first half, for a few rows at a time. A test holds them equal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.model import Model, Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.config.settings import Config
from streamtrain.decisions.costs import Flags
from streamtrain.decisions.flagging import threshold_of, would_flag
from streamtrain.decisions.let_through import let_through, pass_chances
from streamtrain.records.tables import Floats, event_times
from streamtrain.records.times import EARLIEST
from streamtrain.registry.models import ArtifactCache
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.versions import Timeline, VersionSet, scored_by

WithColumns = Callable[[pa.Table], pa.Table]


class Decisions(NamedTuple):
    flagged: Flags
    pass_chances: Floats | None
    """None unless the config has costs, or lets some through."""


def decide(
    decision: DecisionSettings,
    scores: Scores,
    thresholds: Any,
    amounts: Any,
    ids: Sequence[str | None],
    secret: bytes,
) -> Decisions:
    flags = would_flag(decision, scores, amounts, thresholds)
    if not decision.gives_chances:
        return Decisions(flags, None)
    return Decisions(*let_through(pass_chances(decision, flags, amounts), ids, secret))


@dataclass(frozen=True)
class Scored:
    rows: pa.Table
    """With their derived and activity columns."""
    versions: NDArray[np.int64]
    scores: Scores
    """NaN where no version was live, or it is damaged."""
    thresholds: NDArray[np.float32]
    decision: DecisionSettings

    def decisions(self, secret: bytes) -> Decisions:
        amounts, ids = np.asarray(self.rows["amount"]), self.rows["id"].to_pylist()
        return decide(self.decision, self.scores, self.thresholds, amounts, ids, secret)


@dataclass(frozen=True)
class Scoring:
    """Scores each row with the version that was live at its time. A task can take it along."""

    models: Mapping[int, Model | None]
    timeline: Timeline
    config: Config
    with_columns: WithColumns | None = None
    """None for rows that have their columns already."""

    @classmethod
    def during(
        cls,
        window: Window,
        versions: VersionSet,
        cache: ArtifactCache,
        config: Config,
        with_columns: WithColumns,
    ) -> Self:
        """Late rows go unscored: they would blur this window's figures with an earlier one's."""
        timeline = versions.live_during(window.start, window.end)
        models = {number: cache.model(versions.kept[number]) for _, number in timeline}
        return cls(models, timeline, config, with_columns)

    @classmethod
    def by(
        cls,
        number: int,
        model: Model | None,
        config: Config,
        with_columns: WithColumns | None = None,
        since: int = EARLIEST,
    ) -> Self:
        """With one version, whichever was live."""
        return cls({number: model}, ((since, number),), config, with_columns)

    def __call__(self, rows: pa.Table) -> Scored:
        rows = self.with_columns(rows) if self.with_columns else rows
        decision, classes = self.config.decision, len(self.config.schema.classes)
        versions = scored_by(self.timeline, event_times(rows))
        scores = np.full((len(rows), classes) if classes else len(rows), np.nan, np.float32)
        thresholds = np.full(len(rows), decision.threshold, np.float32)
        for number, model in self.models.items():
            if model and (is_own := versions == number).any():
                scores[is_own] = model.score_rows(rows if is_own.all() else rows.filter(is_own))
                thresholds[is_own] = threshold_of(decision, model)
        return Scored(rows, versions, scores, thresholds, decision)
