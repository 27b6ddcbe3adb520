"""What `status` and the trainer's metrics say of activity."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from streamtrain.features.activity.channels import channels_of
from streamtrain.features.activity.settling import sum_type
from streamtrain.features.activity.trail import record_type
from streamtrain.records.entities import Entity
from streamtrain.records.times import iso
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.entries import Version

_SORT_KEY_BYTES = 4


class EntitySummary(msgspec.Struct, frozen=True):
    in_use: tuple[str, ...]
    """The families of its columns that the live version takes."""
    keys: int
    evicted: int


class ActivitySummary(msgspec.Struct, frozen=True):
    entities: dict[str, EntitySummary]
    newest_payment: str | None
    unpublished: int
    stored_bytes: dict[str, int]


def summarise(
    catalog: Catalog, entities: Sequence[Entity], live: Version | None
) -> ActivitySummary | None:
    state, sizes, rows = catalog.activity, Counter[str](), {}
    if (layout := state.layout) is None:
        return None
    for listed in state.files:
        width = record_type(listed.kind, len(listed.keys)).itemsize
        sizes[listed.kind] += listed.rows * (width + _SORT_KEY_BYTES)
    for channel in channels_of(layout).values():
        rows[channel.name] = sum(run.rows for run in state.sums.runs.get(channel.name, ()))
        sizes["sums"] += rows[channel.name] * (sum_type(channel).itemsize + _SORT_KEY_BYTES)
    found = {}
    for entity in (each for each in entities if each.fields in layout.keys):
        name = channels_of(layout)["paid", (layout.keys.index(entity.fields),)].name
        in_use = live.families.get(entity.name, ()) if live else ()
        found[entity.name] = EntitySummary(in_use, rows[name], state.sums.evicted.get(name, 0))
    unpublished = sum(listed.rows for listed in catalog.landed_after(state.published))
    return ActivitySummary(
        found, None if state.newest is None else iso(state.newest), unpublished, dict(sizes)
    )
