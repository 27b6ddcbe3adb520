"""Finds one landed record by its id, and the decision that it was served."""

from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError, NotLanded
from streamtrain.records.decisions import DECISIONS
from streamtrain.records.json_text import shown
from streamtrain.records.keys import id_keys
from streamtrain.records.tables import event_times, with_entry
from streamtrain.records.times import micros
from streamtrain.store.catalog import RowFile
from streamtrain.store.decisions import decisions_of, standing_decisions
from streamtrain.store.door import Door
from streamtrain.store.index import IdIndex
from streamtrain.store.logs import StoreLogs


def landed_record(config: Config, record_id: str, logs: StoreLogs) -> pa.Table:
    """The record's first copy, with the fields that it was landed with."""
    if not config.schema.id:
        raise ConfigError("schema.id: name the field by which a record is found")
    catalog, size = logs.ingest.state.catalog, micros(config.window.size)
    copies = IdIndex(logs.store, catalog.index).copies_of(id_keys(pa.table({"id": [record_id]})))
    times = copies["time"].tolist()
    unindexed = [f for f in catalog.landed_after(catalog.indexed_through) if isinstance(f, RowFile)]
    tables = chain(
        (logs.store.read_table(listed.file) for listed in unindexed),
        (listed.read_at(logs.store, times) for listed in catalog.files_at(times, size)),
    )
    found = [rows.filter(pc.equal(rows["id"], record_id)).sort_by("time")[:1] for rows in tables]
    if not (found := list(filter(None, map(Door.of(logs.commits.state).admit, found)))):
        raise NotLanded(
            f"no landed record has the id {shown(record_id)}: it has not landed, was erased, "
            "or is older than retention.records"
        )
    return min(found, key=lambda rows: (event_times(rows)[0], rows["offset"][0].as_py()))


def landed_decision(record_id: str, logs: StoreLogs) -> pa.Table | None:
    """The one that stands, as a row of the decision topic's events."""
    catalog = logs.ingest.state.catalog
    keys = id_keys(pa.table({"id": [record_id]}))
    times = IdIndex(logs.store, catalog.index).decisions_of(keys)["time"].tolist()

    parts: list[pa.Table] = []
    for listed in (each for each in catalog.events if each.stream == DECISIONS):
        if listed.entry > catalog.indexed_through:
            events = logs.store.read_table(listed.file)
        elif any(listed.earliest <= time <= listed.latest for time in times):
            events = listed.read_at(logs.store, times)
        else:
            continue
        own = events.filter(pc.equal(events["id"], record_id))
        parts += [with_entry(own, listed.entry)] if own else []
    if not parts:
        return None
    events = pa.concat_tables(parts)
    return events.take(standing_decisions(decisions_of(events)))
