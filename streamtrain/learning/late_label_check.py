"""The label check for labels that came after their window had matured.

Rows whose new labels are doubted leave the reservoir, since neither label can be trusted.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from streamtrain.labels.delays import DelayModel
from streamtrain.labels.join import distinct_rows
from streamtrain.labels.late import Changes
from streamtrain.labels.plausibility import verdict
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.served import with_decisions
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import weighed
from streamtrain.learning.evidence import TRIAL_ROWS
from streamtrain.learning.label_check import look_like_frauds
from streamtrain.learning.label_judge import Judgement, LabelJudge
from streamtrain.learning.sampling.reservoir import SAMPLE_COLUMNS, as_sample, replacing
from streamtrain.records.keys import Keys, keys_of, row_keys, uniforms
from streamtrain.records.tables import labels, window_starts, with_column
from streamtrain.records.times import iso
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.entries import HeldWindow
from streamtrain.store.commits.measurements import LabelCheck
from streamtrain.store.cutoffs import RowRange
from streamtrain.store.formats import StoredFile
from streamtrain.store.index import IdIndex

LABEL_BEFORE = "label_before"
"""A column of held rows: the label that each goes back to if the held ones are discarded."""
_UNWRITTEN = StoredFile("", "")


@dataclass
class LateLabelCheck:
    """Serves one step. `delays` must have counted the changes already."""

    judge: LabelJudge
    catalog: Catalog
    ingest_entry: int
    delays: DelayModel
    with_columns: Callable[[pa.Table], pa.Table]
    load: Callable[[HeldWindow], pa.Table]
    held: dict[int, tuple[HeldWindow, pa.Table]] = field(default_factory=dict)
    """By their starts, the held windows that have changed, with all their held rows."""
    newly_held: list[int] = field(default_factory=list)
    released: list[int] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._learner = self.judge.learner
        self._state = self.judge.state
        self._rules = LabelRules.of(self._learner.policy.config)

    def run(self, changes: Changes, rows: pa.Table) -> pa.Table:
        """Gives the rows for the reservoir. Those that are held have no label."""
        waiting = {held.start: held for held in self._state.held.waiting if held.is_late}
        starts = window_starts(rows, self._rules.window_size)
        is_waiting = np.isin(self._rules.starts(changes), [*waiting])
        found = self._implausible(changes[~is_waiting], rows)
        touched = set(starts.tolist())
        again = [start for start, held in waiting.items() if start in touched or not held.evidence]
        doubted = sorted([*found, *again])
        joining = [rows.filter(~np.isin(starts, doubted))]
        for start in doubted:
            own = rows.filter(starts == start)
            before = _looked_up(own, changes["key"], changes["before"])
            own = with_column(own, LABEL_BEFORE, before)
            if start in found:
                held = self._new_window(start, found[start])
            else:
                held = waiting[start]
                own = self._with_held(held, own)
            joining.append(self._settle(held, own, doubted))
        if self.newly_held:
            self.reasons.append(self._held_because())
        return pa.concat_tables(joining)

    def _implausible(self, changes: Changes, rows: pa.Table) -> dict[int, LabelCheck]:
        if not len(changes) or not self._learner.policy.checks_labels:
            return {}
        rates, known = self._state.trend.positive_rates, self.delays.completeness()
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
        live = self._learner.cache.model(self._state.live)
        return bool(
            live and look_like_frauds(live.score_rows(rows.filter(labels(rows) == 1)), rate)
        )

    def _new_window(self, start: int, check: LabelCheck) -> HeldWindow:
        last = self._state.progress.moment
        after = (last.time, last.entry)
        return HeldWindow(start, check, _UNWRITTEN, RowRange((), ()), True, labels_after=after)

    def _with_held(self, held: HeldWindow, rows: pa.Table) -> pa.Table:
        """A row that is held already keeps the label that it had before that."""
        earlier = with_labels_before(self.load(held))
        is_held = np.isin(keys_of(rows), keys_of(earlier))
        first = _looked_up(rows, keys_of(earlier), np.asarray(earlier[LABEL_BEFORE]))
        before = np.where(is_held, first, np.asarray(rows[LABEL_BEFORE]))
        return replacing(earlier, with_column(rows, LABEL_BEFORE, before))

    def _settle(self, held: HeldWindow, rows: pa.Table, suspects: list[int]) -> pa.Table:
        """Lets in or holds a window's doubted rows, and gives them as the reservoir takes them."""
        is_new = held.rows == _UNWRITTEN
        judgement = self._judgement(held, rows, is_new, suspects)
        if judgement.is_real:
            self.released += judgement.also_real
            if not is_new:
                self.released.append(held.start)
                self.held[held.start] = (held, rows)
            self.reasons.append(
                f"late labels give the window of {iso(held.start)} far more frauds than "
                f"expected; {judgement.reason}"
            )
            return rows.select(SAMPLE_COLUMNS)
        is_real = np.zeros(len(rows), bool)
        if judgement.attack:
            is_real = judgement.attack.matches(rows) & (labels(rows) == 1)
        self.held[held.start] = (replace(held, evidence=judgement.reason), rows.filter(~is_real))
        if is_new:
            self.newly_held.append(held.start)
            self.delays.mark_suspect(held.start, True)
        known = np.where(is_real, labels(rows), np.float32("nan"))
        return with_column(rows, "label", known).select(SAMPLE_COLUMNS)

    def _judgement(
        self, held: HeldWindow, rows: pa.Table, is_new: bool, suspects: list[int]
    ) -> Judgement:
        if held.check.verdict != "high":
            return Judgement("too many frauds have been taken back")
        if not (is_new or self._learner.policy.config.gate.release_after):
            return Judgement(held.evidence or "gate.release_after is 0")
        learned = self.judge.past.labelled
        is_own = window_starts(learned, self._rules.window_size) == held.start
        frauds = learned.filter(is_own & (labels(learned) == 1))
        known = replacing(frauds, rows.select(SAMPLE_COLUMNS))
        sample = replacing(self._landed_sample(held.start), known.filter(labels(known) == 1))
        return self.judge.judge(held.start, sample, held.check.most_expected, suspects)

    def _landed_sample(self, start: int) -> pa.Table:
        """Of the window's rows, with no labels. The reservoir may have few of an old window's."""
        workers = self._learner.workers
        files = (f for f in self.catalog.files_in(start) if f.entry <= self.ingest_entry)
        selections = [Selection(listed, (start,)) for listed in files]
        share = min(TRIAL_ROWS / max(sum(selection.rows for selection in selections), 1), 1)
        parts = workers.each(selections, partial(_sampled, share))
        rows = distinct_rows(pa.concat_tables([workers.no_rows(), *parts]))
        if not rows:
            return self.judge.past.traffic[:0]
        rows = with_decisions(rows, IdIndex(workers.store, self.catalog.index), self.ingest_entry)
        rows = as_sample(self.with_columns(weighed(rows, self._rules)))
        rows = with_column(rows, "label", np.full(len(rows), np.nan, np.float32))
        return with_column(rows, "inclusion", np.full(len(rows), float(share)))

    def _held_because(self) -> str:
        held, _ = self.held[self.newly_held[0]]
        check, more = held.check, len(self.newly_held) - 1
        return (
            f"held: late labels give the window of {iso(held.start)} {check.positives:,} positives "
            f"in {check.rows:,} rows, where {check.expected_by_rate:,.1f} are expected; "
            f"{held.evidence}"
        ) + (f"; other windows are held for their late labels too ({more})" if more else "")


def with_labels_before(rows: pa.Table) -> pa.Table:
    """Held rows that do not say what their labels were have none to go back to."""
    if LABEL_BEFORE not in rows.column_names:
        rows = with_column(rows, LABEL_BEFORE, np.full(len(rows), np.nan, np.float32))
    return rows.select([*SAMPLE_COLUMNS, LABEL_BEFORE])


def _looked_up(rows: pa.Table, keys: Keys, values: Labels) -> Labels:
    """The value for each row's key, or NaN."""
    places = pc.index_in(rows["key"], pa.array(np.ascontiguousarray(keys))).fill_null(-1)
    return np.asarray(np.append(values, np.float32("nan"))[np.asarray(places)])


def _sampled(share: float, rows: pa.Table) -> pa.Table:
    return rows.filter(uniforms(row_keys(rows), "label check's sample") < share)
