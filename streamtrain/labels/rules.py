"""The one function that says which label a record has at a given moment."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.config.settings import Config
from streamtrain.labels.standing import Labels, standing
from streamtrain.records.key_sets import are_first, are_last, is_among
from streamtrain.records.outcome_sources import NOT_TOLD
from streamtrain.records.tables import labels
from streamtrain.records.times import NEVER, micros
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Moment, is_taken
from streamtrain.store.decisions import are_only_looking
from streamtrain.store.events import REPORTED, Events, is_a_decision, outcomes_told

HINDSIGHT = Moment((Cutoff(NEVER, EVERY_ENTRY),), NEVER, EVERY_ENTRY)
"""The moment that knows every event."""

_USUAL_MOST_WEIGHT, _MOST_WEIGHT = 100.0, 1000.0


def most_weight(config: Config) -> float:
    """The most payments that one row stands for. Only the config, and no record, can raise it."""
    return min(max(1 / (config.decision.let_through or 1), _USUAL_MOST_WEIGHT), _MOST_WEIGHT)


@dataclass(frozen=True)
class LabelRules:
    window_size: int
    horizon: int
    memory: int
    """How long after the stream has passed them events are sure to be in the index."""
    presume_negative: bool
    has_label_topic: bool
    most_weight: float
    feeds: tuple[int, ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            window_size=micros(config.window.size),
            horizon=micros(config.window.horizon),
            memory=micros(config.id_memory),
            presume_negative=config.window.unlabelled == "negative",
            has_label_topic=config.has_label_topic,
            most_weight=most_weight(config),
            feeds=tuple(feed.number for feed in config.labels),
        )

    def label_at(
        self, records: Events, events: Events, moment: Moment, within_horizon: bool = False
    ) -> Labels:
        """Each record's label, by the events for its id that the moment knows.

        labels.standing says which of them stands. Without any, see `presumed`.
        """
        told = self.told_at(records, events, moment, within_horizon)
        return self.presumed(told.labels, told.went_through)

    def told_at(
        self,
        records: Events,
        events: Events,
        moment: Moment,
        within_horizon: bool = False,
        would_pass: NDArray[np.bool_] | None = None,
    ) -> "Told":
        """Where nothing says whether a payment went through, `would_pass` does, or else its record.

        A record's own 0 may only mean "not disputed yet", so it is no label if it did not.
        """
        events = events[self.knows(moment, events)]
        if within_horizon:
            events = events[
                events["time"] <= looked_up(records, self.deadlines(records), events, -(2**63))
            ]
        outcomes = _latest_outcomes(events)
        has_outcome = is_among(records["key"], outcomes["key"])
        went_through = np.where(
            has_outcome,
            looked_up(outcomes, outcomes_told(outcomes)[1], records, True),
            outcomes_told(records)[1] if would_pass is None else would_pass,
        )
        is_own_good = (events["kind"] != REPORTED) & (events["label"] == 0)
        if is_own_good.any() and not went_through.all():
            events = events[~(is_own_good & is_among(events["key"], records["key"][~went_through]))]
        latest = standing(events, self.feeds)
        is_fed = is_among(records["key"], latest["key"][latest["kind"] == REPORTED])
        return Told(
            looked_up(latest, latest["label"], records, np.nan), is_fed, went_through, has_outcome
        )

    def presumed(self, labels: Labels, is_observed: NDArray[np.bool_]) -> Labels:
        """A record with no label is taken for a good one only if its outcome could be seen."""
        return np.where(
            np.isnan(labels) & is_observed & self.presume_negative, np.float32(0), labels
        )

    def first_told(
        self, records: Events, events: Events, moment: Moment, label: int = 1
    ) -> NDArray[np.float64]:
        """When each record was first given the label, or NaN if the moment knows no such time."""
        told = events[self.knows(moment, events) & (events["label"] == label)]
        told = told[np.argsort(told["time"])]
        return looked_up(told, told["time"].astype(float), records, np.nan)

    def knows(self, moment: Moment, events: Events) -> NDArray[np.bool_]:
        """A label counts from its own time, and a copy from the step that takes it."""
        is_due = (events["time"] <= moment.time) & (events["entry"] <= moment.entry)
        was_taken = is_taken(moment.taken, self.starts(events), events["entry"])
        was_taken |= events["time"] < moment.registered_until
        return np.asarray(np.where(events["kind"] == REPORTED, is_due, was_taken))

    def starts(self, events: Events) -> NDArray[np.int64]:
        return np.asarray(events["time"] - events["time"] % self.window_size)

    def deadlines(self, records: Events) -> NDArray[np.int64]:
        return self.starts(records) + self.window_size + self.horizon


class Told(NamedTuple):
    """What has been said of some records."""

    labels: Labels
    is_reported: NDArray[np.bool_]
    """Whether that label came with a time of its own, and not merely on the record."""
    went_through: NDArray[np.bool_]
    has_outcome: NDArray[np.bool_]
    """Whether an issuer, a client or a served action has said so."""


def _latest_outcomes(events: Events) -> Events:
    """For each id, the last word of an issuer or a client, or else the last served action."""
    sources, went_through = outcomes_told(events)
    is_told, decided = sources != NOT_TOLD, is_a_decision(events)
    is_told[decided] = ~are_only_looking(events[decided])
    told = np.flatnonzero(is_told)
    events, sources = events[told], sources[told]
    ties = (~went_through[told], events["offset"], events["sent_at"], events["stated"])
    events = events[np.lexsort((*ties, sources, events["key"]))]
    return np.asarray(events[are_last(events["key"])])


def own_labels(rows: pa.Table) -> Labels:
    """`told_at`, of rows that have nothing else to go by."""
    is_undisputed = (labels(rows) == 0) & np.asarray(rows["label_time"].is_null())
    return np.where(is_undisputed & ~np.asarray(rows["observed"]), np.float32("nan"), labels(rows))


def first_copies(copies: Events) -> NDArray[np.intp]:
    """The position of each key's earliest copy, which is the record itself, in order of key."""
    order = np.argsort(copies["key"])
    if not np.diff(copies["key"][order]).all():
        names = ("label", "offset", "sent_at", "time", "key")
        order = np.lexsort([copies[name] for name in names])
    return order[are_first(copies["key"][order])]


def looked_up(source: Events, values: NDArray[Any], wanted: Events, default: float) -> NDArray[Any]:
    """For each of `wanted`, the value of the first event in `source` with its key."""
    keys = (pa.array(np.ascontiguousarray(events["key"])) for events in (wanted, source))
    places = np.asarray(pc.index_in(*keys).fill_null(-1))
    return np.asarray(np.append(values, np.array(default, values.dtype))[places])
