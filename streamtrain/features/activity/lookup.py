"""Gives rows their activity columns: those that were stored for them, or else worked out now."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.errors import StreamtrainError
from streamtrain.features.activity.figures import figure_places, row_width
from streamtrain.features.activity.guard import Guard
from streamtrain.features.activity.settling import activity_of, cut_of, reports_of, unsettled
from streamtrain.features.activity.trail import Trail, payments_of, signatures
from streamtrain.records.encoding import Matrix
from streamtrain.records.entities import Entity
from streamtrain.records.hashing import NO_KEY, as_text
from streamtrain.records.key_sets import distinct, firsts, is_among
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.store.activity import ActivityFile, ActivityLayout, ActivityState, Sums
from streamtrain.store.backends import Store
from streamtrain.store.sorted_files import Records


def check_published(layout: ActivityLayout | None, entities: tuple[Entity, ...]) -> None:
    for entity in entities:
        if layout is None or entity.fields not in layout.keys:
            raise StreamtrainError(
                f"there is no activity for {entity.name}: "
                "start the trainer, or run `streamtrain verify`"
            )


@dataclass(frozen=True)
class ActivityColumns:
    """Any process can use one, and reads little but what its rows' keys need."""

    store: Store
    state: ActivityState
    guard: Guard
    schema: Schema
    may_read_all: bool = False
    """For rows from before the sums. Otherwise a key that has paid since has no columns."""

    def __call__(self, rows: pa.Table) -> dict[str, object]:
        check_published(self.state.layout, self.schema.entities)
        trail = Trail(self.store, self.state)
        trail.keep_cached()
        payments = payments_of(rows, trail.layout)
        wanted, files = signatures(payments), _files_of(trail, payments["time"])
        stored = trail.find("columns", files, distinct(wanted))
        found, is_stored = _values(trail.layout, stored, "key", wanted)
        if not is_stored.all():
            found[~is_stored] = self._worked_out(trail, payments[~is_stored])
        keys = dict(zip(trail.layout.keys, payments["keys"].T, strict=True))
        hashes = {e.key_column: as_text(keys[e.fields].copy()) for e in self.schema.entities}
        return self._named(trail.layout, found) | hashes

    def of_sampled(self, rows: pa.Table) -> dict[str, object]:
        """By id, since a sampled row has no keys. One that is no longer landed has them missing."""
        trail, wanted = Trail(self.store, self.state), keys_of(rows)
        files = _files_of(trail, event_times(rows))
        stored = trail.read("columns", files, lambda records: is_among(records["id"], wanted))
        return self._named(trail.layout, _values(trail.layout, stored, "id", wanted)[0])

    def _named(self, layout: ActivityLayout, found: Matrix) -> dict[str, object]:
        places, columns = figure_places(layout), np.ascontiguousarray(found.T)
        figures = (column.figure for column in self.schema.activity.values())
        return {figure.stored_name: columns[places[figure]] for figure in figures}

    def _worked_out(self, trail: Trail, asked: Records) -> Matrix:
        layout, sums = trail.layout, trail.state.sums
        start, end = (int(f(asked["time"])) - layout.lag for f in (np.min, np.max))
        is_stale = sums.exclusions != self.guard.exclusions
        if self.may_read_all and (start < cut_of(sums, layout) or is_stale):
            trail.update(sums=Sums(exclusions=tuple(self.guard.exclusions)))
        known = [distinct(keys[keys != NO_KEY]) for keys in asked["keys"].T]

        def shares_a_key(payments: Records) -> NDArray[np.bool_]:
            return np.asarray(np.any(list(map(is_among, payments["keys"].T, known)), axis=0))

        recent, ripening = (
            unsettled(trail, delay, end - delay, shares_a_key) for delay in (0, layout.label_delay)
        )
        activity = activity_of(trail, asked, recent, ripening)
        reports = (reports_of(trail, self.guard, end),)
        return dataclasses.replace(activity, reports=reports).columns(asked)


def _files_of(trail: Trail, times: NDArray[np.int64]) -> list[ActivityFile]:
    in_order = np.sort(times)
    return [
        listed
        for listed in trail.files("columns")
        if np.searchsorted(in_order, listed.earliest) < np.searchsorted(in_order, listed.latest + 1)
    ]


def _values(
    layout: ActivityLayout, stored: Records, name: str, wanted: Keys
) -> tuple[Matrix, NDArray[np.bool_]]:
    width = row_width(len(layout.keys))
    places = firsts(stored[name])
    known = stored[name][places]
    is_stored, found = is_among(wanted, known), np.full((len(wanted), width), np.nan, np.float32)
    found[is_stored] = stored["values"][places[np.searchsorted(known, wanted[is_stored])], :width]
    return found, is_stored
