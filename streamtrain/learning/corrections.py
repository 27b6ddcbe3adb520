"""Takes labels that came late to every place that keeps their rows, past the label check."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import attrgetter
from statistics import median

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.labels.delays import DelayModel
from streamtrain.labels.late import Changes, LabelNews, LateLabels, landed_rows
from streamtrain.labels.plausibility import verdict
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.weights import weighed
from streamtrain.learning.label_check import look_like_frauds
from streamtrain.learning.learner import Learner
from streamtrain.learning.sampling.reservoir import Sampler, as_sample, empty_sample, replacing
from streamtrain.learning.sampling.window import SampledRows, load_sample
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.spans import in_spans
from streamtrain.records.tables import labels, weights_of, window_starts, with_column
from streamtrain.records.times import EARLIEST, iso
from streamtrain.store import paths
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.entries import HeldWindow, StepPlanned
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import LabelCheck
from streamtrain.store.cutoffs import Moment, RowRange
from streamtrain.store.events import UNOBSERVED_COPY
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import IdIndex
from streamtrain.store.samples import SampleState

_UNWRITTEN = StoredFile("", "")


@dataclass(frozen=True)
class Corrections:
    joining: pa.Table
    """Rows for the reservoir, in place of their old selves: relabelled, or released."""
    also_held: tuple[HeldWindow, ...]
    newly_held: tuple[int, ...]
    self_released: tuple[int, ...]
    news: LabelNews
    reason: str
    sample_state: SampleState


@dataclass
class Corrector:
    """Serves one step. It counts the changes into `delays`."""

    learner: Learner
    plan: StepPlanned
    catalog: Catalog
    state: CommitState
    past: SampledRows
    sample_state: SampleState
    sampler: Sampler
    delays: DelayModel
    with_columns: Callable[[pa.Table], pa.Table]

    def __post_init__(self) -> None:
        self._config = self.learner.policy.config
        self._rules = LabelRules.of(self.learner.policy.config)
        self._held = {held.key: held for held in self.state.held.all}
        self._tables: dict[tuple[int, bool], pa.Table] = {}
        self._self_released: tuple[int, ...] = ()
        self._reasons: list[str] = []

    def run(self, repeats: Keys, self_released: tuple[int, ...]) -> Corrections:
        """`self_released` are the held windows that this step's own has shown to be real."""
        news = self._news(self.state.progress.moment, repeats)
        for held in self._held.values():
            if not held.is_late and len(changes := self._within(news.changes, held.taken)):
                rows = self._rows(held)
                self._tables[held.key] = self.sampler.thin(
                    replacing(rows, self._relabelled(changes, rows))
                )

        changes = self._after_a_restore(repeats) if self._was_restored else news.changes
        self.delays.count(changes)
        changes = changes[
            self.sample_state.is_sampled(self._rules.starts(changes), changes["entry"])
        ]
        accepted = self._checked(changes, self._relabelled(changes, self.past.labelled))

        freed_starts = (*self_released, *self._self_released)
        joining = empty_sample(self.learner.sample_schema)
        freed = self.state.held.freed_by(freed_starts)
        for held in sorted(freed, key=attrgetter("key")):
            joining = replacing(joining, self._release(held))
        also_held = tuple(map(self._stored, sorted(self._tables)))
        new = tuple(held.start for held in self._held.values() if held.rows == _UNWRITTEN)
        reason = "; ".join(self._reasons)
        return Corrections(
            replacing(joining, accepted),
            also_held,
            new,
            freed_starts,
            news,
            reason,
            self.sample_state,
        )

    def _news(self, since: Moment, repeats: Keys, recheck: bool = False) -> LabelNews:
        if self._config.task != "binary" or not self._config.schema.id:
            return LabelNews()
        until = self.state.progress.covered.end if self.state.progress.covered else EARLIEST
        late = LateLabels(
            self._rules, self._index, since, self.state.progress.moment_of(self.plan), until
        )
        news = late.find(self.learner.workers, self.past.labelled, repeats, recheck)
        counts = self.state.tally.counts
        if counts.unmatched_labels > counts.matched_labels and not recheck:
            matched = late.count_matched(self.learner.workers, self.past.labelled)
            news = replace(news, matched=matched)
        changes = news.changes[~in_spans(news.changes["time"], self.state.exclusions)]
        # The index does not say which declined rows count for nothing.
        for rows in self._landed_rows(changes[changes["kind"] == UNOBSERVED_COPY]):
            changes = changes[~is_among(changes["key"], keys_of(rows)[weights_of(rows) == 0])]
        return replace(news, changes=changes)

    def _landed_rows(self, changes: Changes) -> list[pa.Table]:
        found = landed_rows(changes, self.catalog, self.learner.workers)
        return [weighed(rows, self._rules) for rows in found]

    @cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.learner.cache.store, self.catalog.index)

    @property
    def _was_restored(self) -> bool:
        """Whether a rollback or a repair has put older samples in the place of the last step's."""
        as_of, last = self.sample_state.as_of, self.state.progress.moment
        return bool(self.state.progress.last_plan) and (as_of.time, as_of.entry) != (
            last.time,
            last.entry,
        )

    def _after_a_restore(self, repeats: Keys) -> Changes:
        """The samples lack the rows taken since their time, and the labels that came since."""
        as_of = self.sample_state.as_of
        self.sample_state = self.sample_state.marking(
            RowRange(as_of.taken, self.state.progress.taken), False
        )
        return self._news(as_of, repeats, recheck=True).changes

    def _within(self, changes: Changes, rows: RowRange) -> Changes:
        return changes[rows.has(self._rules.starts(changes), changes["entry"])]

    def _relabelled(self, changes: Changes, kept: pa.Table) -> pa.Table:
        """A row is sampled afresh only if it would have been found whether or not it was kept."""
        if not len(changes):
            return kept[:0]
        landed = [*map(self.with_columns, self._landed_rows(changes[changes["is_news"]]))]
        rows = kept.filter(pc.is_in(kept["key"], pa.array(changes["key"].copy())))
        rows = reduce(replacing, map(as_sample, landed), rows).sort_by("key")
        return with_column(
            rows, "label", changes["after"][np.searchsorted(changes["key"], keys_of(rows))]
        )

    def _checked(self, changes: Changes, rows: pa.Table) -> pa.Table:
        """Holds the rows of each window whose count of frauds has become implausible."""
        starts, gate = window_starts(rows, self._rules.window_size), self._config.gate
        held = {w.start for w in self.state.held.waiting if w.is_late}
        found = self._implausible(changes[~np.isin(self._rules.starts(changes), [*held])], rows)
        is_high = any(check.verdict == "high" for check in found.values())
        in_a_row = self.sample_state.suspect_steps
        if is_high or (labels(rows)[~np.isin(starts, [*held])] == 1).any():
            self.sample_state = msgspec.structs.replace(
                self.sample_state, suspect_steps=(in_a_row + 1) * is_high
            )
        if is_high and 0 < gate.release_after <= in_a_row + 1:
            found = {start: check for start, check in found.items() if check.verdict == "low"}
            highs = (w for w in self.state.held.waiting if w.is_late and w.check.verdict == "high")
            self._self_released = tuple(w.start for w in highs)
            self._reasons.append(
                "late frauds are far more than expected; this has lasted and looks real"
            )
        if found:
            self._reasons.append(_held_because(found))
        last = self.state.progress.moment
        for start, check in found.items():
            self._mark_suspect(start, True)
            self._held[start, True] = HeldWindow(
                start,
                check,
                _UNWRITTEN,
                RowRange((), ()),
                True,
                labels_after=(last.time, last.entry),
            )
        for start in (held | found.keys()) & set(starts.tolist()):
            window = self._held[start, True]
            earlier_rows = rows[:0] if start in found else self._rows(window)
            self._tables[window.key] = replacing(earlier_rows, rows.filter(starts == start))
        return rows.filter(~np.isin(starts, [*held, *found]))

    def _implausible(self, changes: Changes, rows: pa.Table) -> dict[int, LabelCheck]:
        if not len(changes) or not self.learner.policy.checks_labels:
            return {}
        rates, known = self.state.trend.positive_rates, self.delays.completeness()
        usual = (median(rates) / (known.ratio if known else 1) if rates else 0) or np.nan
        gains = (changes["after"] == 1) * 1 - (changes["before"] == 1)
        starts, places = np.unique(self._rules.starts(changes), return_inverse=True)
        found = {}
        for start, gain in zip(starts.tolist(), np.bincount(places, gains), strict=True):
            own = rows.filter(window_starts(rows, self._rules.window_size) == start)
            if (at := self.delays.place_of(start)) is None or not gain or not own:
                continue
            window = self.delays.windows[at]
            positives = round(window["counts"][1])
            most = np.fmax(window["most"], usual * window["rows"])
            side = verdict(positives, window["least"], most)
            if side != ("high" if gain > 0 else "low") or (
                gain > 0 and self._are_likely(own, most / window["rows"])
            ):
                continue
            expected = float(most if gain > 0 else window["least"])
            found[start] = LabelCheck(round(window["rows"]), positives, expected, expected, side)
            # Whatever becomes of these labels, the next ones are judged from here.
            window["least"] = np.fmin(window["least"], positives)
            window["most"] = max(most, positives)
        return found

    def _are_likely(self, rows: pa.Table, rate: float) -> bool:
        live = self.learner.cache.model(self.state.live)
        return bool(
            live and look_like_frauds(live.score_rows(rows.filter(labels(rows) == 1)), rate)
        )

    def _mark_suspect(self, start: int, is_suspect: bool) -> None:
        if (at := self.delays.place_of(start)) is not None:
            self.delays.windows["is_suspect"][at] = is_suspect

    def _rows(self, held: HeldWindow) -> pa.Table:
        return load_sample(held.rows, self.state, self.learner.cache, self.learner.sample_schema)

    def _release(self, held: HeldWindow) -> pa.Table:
        self._mark_suspect(held.start, False)
        is_current = self._held[held.key] == held and held.key in self._tables
        rows = self._tables.pop(held.key) if is_current else self._rows(held)
        if not held.is_late:
            self.sample_state = self.sample_state.marking(held.taken, is_sampled=True)
        return rows

    def _stored(self, key: tuple[int, bool]) -> HeldWindow:
        stem = paths.sample(self.state.progress.windows + 1, "held")
        rows = self.learner.cache.store.write_table(stem, self._tables[key])
        return msgspec.structs.replace(self._held[key], rows=rows)


def _held_because(found: dict[int, LabelCheck]) -> str:
    (start, check), more = next(iter(found.items())), len(found) - 1
    return (
        f"held: late labels give the window of {iso(start)} {check.positives:,} positives in "
        f"{check.rows:,} rows, where {check.expected_by_rate:,.1f} are expected"
    ) + (f", and {more} more windows have the like" if more else "")
