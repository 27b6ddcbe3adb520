"""Decides whether far too many frauds are real, for labels that came on time and late alike."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamtrain.labels.plausibility import verdict
from streamtrain.learning.evidence import TRIAL_ROWS, Evidence, find_evidence
from streamtrain.learning.learner import Learner
from streamtrain.learning.sampling.reservoir import SAMPLE_COLUMNS, Sampler
from streamtrain.learning.sampling.window import SampledRows, WindowSampler, load_sample
from streamtrain.learning.scan import WindowSummary
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import keys_of, uniforms
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels, window_starts, with_column
from streamtrain.records.times import NEVER
from streamtrain.store.commits.entries import HeldWindow, Window
from streamtrain.store.commits.log import CommitState
from streamtrain.store.workers import ReduceShards

# So many of the latest held windows are compared with a new one.
_HELD_COMPARED = 30
# An attack's first payments look ordinary, so a share of its reports fits no pattern.
_MOST_UNEXPLAINED = 0.25


@dataclass(frozen=True)
class Judgement:
    reason: str
    is_real: bool = False
    attack: Evidence | None = None
    """Set if only the reports that match it are real."""
    also_real: tuple[int, ...] = ()
    """The starts of the held windows whose reports follow the same pattern."""


@dataclass(frozen=True)
class LabelJudge:
    """Serves one step."""

    learner: Learner
    state: CommitState
    past: SampledRows

    def judge(
        self, start: int, rows: pa.Table, expected: float, suspects: Collection[int] = ()
    ) -> Judgement:
        """`rows` is a sample of the window. `suspects` are others that this step has doubts of."""
        rows = rows.select(SAMPLE_COLUMNS)
        is_reported = labels(rows) == 1
        reported = _thinned(rows.filter(is_reported))
        others = _thinned(rows.filter(~is_reported))
        baselines = self._baselines(start, suspects)
        schema = Schema.of(self.learner.policy.config)
        evidence = find_evidence(reported, others, baselines, schema, expected)
        if evidence is None:
            return Judgement("the rows are too few to tell an attack from wrong labels")
        auc = f"AUC {evidence.auc:.2f} on unseen rows"
        if not evidence.is_distinct:
            return Judgement(f"the reported rows cannot be told from the rest ({auc})")

        alike = self._held_alike(start, evidence)
        starts = tuple(held.start for held in alike)
        releasing = f", so earlier held windows are released ({len(alike)})" if alike else ""
        if evidence.is_new_traffic:
            reason = f"the reported rows are new traffic, as an attack's are ({auc})"
            if _explains_enough(evidence, reported, expected):
                return Judgement(reason + releasing, is_real=True, also_real=starts)
            return Judgement(f"only some of {reason}", attack=evidence)
        # Labels that have been swapped follow a pattern too, and make most payments frauds.
        is_a_minority = _count(reported) < _count(others)
        if is_a_minority and self._has_lasted(start, alike):
            reason = f"the same pattern has lasted and looks real ({auc})"
            return Judgement(reason + releasing, is_real=True, also_real=starts)
        return Judgement(f"the reported rows follow a pattern ({auc}), but in ordinary traffic")

    def _baselines(self, start: int, suspects: Collection[int]) -> list[pa.Table]:
        """Earlier traffic is best, since an attack may go on. For an old window little is kept."""
        traffic, learned = self.past.traffic, self.past.labelled
        starts = window_starts(traffic, self.learner.workers.window_size)
        doubted = [start, *suspects, *(held.start for held in self.state.held.waiting)]
        is_fraud = is_among(keys_of(traffic), keys_of(learned)[labels(learned) == 1])
        is_ordinary = ~np.isin(starts, doubted) & ~is_fraud
        earlier = traffic.filter(is_ordinary & (starts < start)).sort_by("time")
        # In a store's first windows every key is new, as an attack's are.
        latest = earlier.slice(len(earlier) * 2 // 3)
        return [earlier, latest, traffic.filter(is_ordinary)]

    def _held_alike(self, start: int, evidence: Evidence) -> list[HeldWindow]:
        if not self.learner.policy.config.gate.release_after:
            return []
        waiting = self.state.held.waiting
        high = [held for held in waiting if held.check.verdict == "high" and held.start != start]
        alike = []
        for held in high[-_HELD_COMPARED:]:
            rows = load_sample(
                held.rows, self.state, self.learner.cache, self.learner.sample_schema
            )
            if evidence.recognises(_thinned(rows.filter(labels(rows) == 1))):
                alike.append(held)
        return alike

    def _has_lasted(self, start: int, alike: list[HeldWindow]) -> bool:
        """Counted in steps, so that one wrong file is not believed for covering many windows."""
        own = [held for held in self.state.held.waiting if held.start == start]
        steps = {held.labels_after if held.is_late else held.start for held in (*alike, *own)}
        return 0 < self.learner.policy.config.gate.release_after <= len(steps) + (not own)


def frauds_and_traffic(
    window: Window, reduce_shards: ReduceShards, summary: WindowSummary
) -> pa.Table:
    """A sample of a maturing window to judge it by. Unlabelled rows are part of its traffic."""
    sampler = Sampler(window, 0, TRIAL_ROWS, pool_by_label=True)
    sample = WindowSampler(sampler, NEVER, None).sample(reduce_shards)
    frauds = sampler.thin(sample.reservoir.filter(labels(sample.reservoir) == 1))
    others = sample.traffic.filter(labels(sample.traffic) != 1)
    share = min(len(sample.traffic) / summary.counts.rows, 1.0)
    return pa.concat_tables([frauds, with_column(others, "inclusion", np.full(len(others), share))])


def _explains_enough(evidence: Evidence, reported: pa.Table, expected: float) -> bool:
    unmatched = reported.filter(~evidence.matches(reported))
    if _count(unmatched) <= _MOST_UNEXPLAINED * _count(reported) or evidence.is_fringe(unmatched):
        return True
    return verdict(round(_count(unmatched)), np.nan, expected) == "plausible"


def _count(rows: pa.Table) -> float:
    return float((1 / np.asarray(rows["inclusion"])).sum())


def _thinned(rows: pa.Table) -> pa.Table:
    """In an order that no file or shard decided."""
    share = min(TRIAL_ROWS / max(len(rows), 1), 1)
    kept = rows.filter(uniforms(keys_of(rows), "label check") < share).sort_by("key")
    return with_column(kept, "inclusion", np.asarray(kept["inclusion"]) * share)
