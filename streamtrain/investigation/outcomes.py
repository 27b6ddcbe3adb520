"""What became of some landed payments: their scores, actions and labels, as they stand now."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.decisions.actions import ACTIONS, ALLOW, UNDECIDED, Actions
from streamtrain.investigation.view import StoreView, at_once
from streamtrain.labels.rules import HINDSIGHT, LabelRules, own_labels
from streamtrain.labels.standing import Labels
from streamtrain.learning.monitoring.predictions import PREDICTIONS, PredictionFiles
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, id_keys, keys_of
from streamtrain.records.tables import event_times, window_starts
from streamtrain.store.catalog import LabelFile
from streamtrain.store.decisions import NO_ACTION, standing_decisions
from streamtrain.store.events import Events, events_of, joined


@dataclass(frozen=True)
class PaymentOutcomes:
    """A value for each row."""

    scores: NDArray[np.float32]
    """As served, or else by the version that was live. NaN where neither is kept."""
    actions: Actions
    labels: Labels
    """NaN unless one has been given. None is presumed."""
    went_through: NDArray[np.bool_]

    @classmethod
    def of(cls, view: StoreView, rows: pa.Table) -> Self:
        has_id, keys = np.asarray(rows["id"].is_valid()), id_keys(rows)
        scores = np.asarray(rows["served_score"], np.float32).copy()
        actions = np.full(len(rows), UNDECIDED, np.int8)
        went_through = np.asarray(rows["observed"], bool).copy()

        predictions = _predictions(view, rows.filter(has_id))
        at, own = _matched(keys, has_id, keys_of(predictions))
        scores[at] = np.asarray(predictions["score"])[own]
        actions[at] = np.asarray(predictions["action"])[own]
        # Before the first version nothing was allowed: nothing was asked.
        actions[np.isnan(scores) & (actions == ALLOW)] = UNDECIDED
        went_through[at] = np.asarray(predictions["observed"])[own]

        decisions = view.index.decisions_of(distinct(keys[has_id]))
        decisions = decisions[standing_decisions(decisions)]
        at, own = _matched(keys, has_id, decisions["key"])
        scores[at] = decisions["served_score"][own]
        kinds = decisions["kind"][own].astype(int)
        actions[at] = np.where(kinds == NO_ACTION, UNDECIDED, kinds)

        labels, copies = own_labels(rows), events_of(rows)
        events = joined([copies, view.index.copies_of(distinct(copies["key"]))])
        events = joined([events, reports_of(view, distinct(copies["key"]))])
        rules = LabelRules.of(view.config)
        told = rules.told_at(copies, events, HINDSIGHT, would_pass=went_through[has_id])
        labels[has_id], went_through[has_id] = told.labels, told.went_through
        return cls(scores, actions, labels, went_through)

    def action_of(self, place: int) -> str | None:
        return None if self.actions[place] == UNDECIDED else ACTIONS[self.actions[place]]

    def score_of(self, place: int) -> float | None:
        return None if np.isnan(self.scores[place]) else float(self.scores[place])

    def word_for(self, place: int) -> str | None:
        """None for a payment that went through, and of which nobody has said more."""
        if self.labels[place] == 1:
            return "fraud"
        if not self.went_through[place]:
            return "declined"
        return "good" if self.labels[place] == 0 else None


def reports_of(view: StoreView, keys: Keys) -> Events:
    """The labels and outcomes that have landed for these hashed ids, perhaps twice."""
    files = (listed for listed in view.unindexed_files if isinstance(listed, LabelFile))
    recent = joined(at_once(view.workers.events, files))
    return joined([view.index.labels_of(keys), recent[is_among(recent["key"], keys)]])


def _predictions(view: StoreView, rows: pa.Table) -> pa.Table:
    """Monitoring keeps them until the label horizon."""
    starts = window_starts(rows, view.workers.window_size)
    keys, times = id_keys(rows), event_times(rows)

    def read(start: int) -> pa.Table:
        files = PredictionFiles(view.store, start, view.monitoring.open[start].predictions)
        return files.find(keys[starts == start], times[starts == start].tolist())

    wanted = view.monitoring.open.keys() & starts.tolist()
    return pa.concat_tables([PREDICTIONS.empty_table(), *at_once(read, wanted)])


def _matched(
    keys: Keys, has_id: NDArray[np.bool_], others: Keys
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The places of the keys that the others have too, and the places there."""
    places = firsts(np.ascontiguousarray(others))
    at = np.flatnonzero(has_id & is_among(keys, others))
    return at, places[np.searchsorted(others[places], keys[at])]
