"""The `explain` command's work: a landed record's version, score and reasons, worked out again."""

import math
from collections.abc import Iterator
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import StreamtrainError
from streamtrain.config.settings import Config
from streamtrain.decisions.scoring import Scoring
from streamtrain.errors import ConfigError
from streamtrain.features.columns import Columns
from streamtrain.records.json_text import shown
from streamtrain.records.keys import id_keys
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, features_as
from streamtrain.records.times import iso, micros
from streamtrain.registry.models import read_version
from streamtrain.store.backends import open_store
from streamtrain.store.catalog import RowFile
from streamtrain.store.commits.versions import NO_VERSION, scored_by
from streamtrain.store.door import Door
from streamtrain.store.index import IdIndex
from streamtrain.store.logs import StoreLogs

_SAME_SCORE = 1e-5


class Explanation(msgspec.Struct, frozen=True):
    id: str
    time: str
    version: int
    score: float | list[float]
    contributions: dict[str, float | list[float]]
    bias: float | list[float]
    features: dict[str, float | str | None]
    """As the version saw them, with its derived and activity columns."""
    served_score: float | None
    notes: list[str]
    flagged: bool | None
    """By the config's `decision` as it is now, if it has one."""


def explain_record(config: Config, record_id: str) -> Explanation:
    if not config.schema.id:
        raise ConfigError("schema.id: name the field by which a record is found")
    return StoreLogs(open_store(config.store)).reading(partial(_explained, config, record_id))


def _explained(config: Config, record_id: str, logs: StoreLogs) -> Explanation:
    state = logs.commits.state
    row = _landed(logs, config, record_id)
    [instant], stated = event_times(row).tolist(), row["served_version"][0].as_py()
    number = int(scored_by(state.versions.changes, instant, stated))
    if number == NO_VERSION and math.isnan(stated):
        raise StreamtrainError(
            f"no version that is kept was live at {iso(instant)}: either there was none yet, "
            "or retention.versions has passed"
        )
    if number not in state.versions.kept:
        raise StreamtrainError(
            f"version {number} scored it, and is not kept: raise retention.versions for the future"
        )
    _, model = read_version(logs.store, number)
    schema = model.encoding.schema
    columns = Columns.for_version(logs, config, schema)
    scored = Scoring.by(number, model, config, columns)(row)
    row, [score] = scored.rows, scored.scores.tolist()
    [(*shares, bias)] = model.contributions(model.encoding.encode_table(row)).tolist()
    seen = (column[0].as_py() for column in features_as(row, schema))
    served = None if math.isnan(given := row["served_score"][0].as_py()) else given
    return Explanation(
        record_id,
        iso(instant),
        number,
        score,
        dict(zip(schema.features, shares, strict=True)),
        bias,
        {name: None if v != v else v for name, v in zip(schema.features, seen, strict=True)},
        served,
        list(_notes(served, score, schema, is_stated=not math.isnan(stated))),
        bool(scored.decisions(state.secret).flagged[0]) if config.decision.is_set else None,
    )


def _landed(logs: StoreLogs, config: Config, record_id: str) -> pa.Table:
    """The record's first copy, with the fields that it was landed with."""
    catalog, size = logs.ingest.state.catalog, micros(config.window.size)
    copies = IdIndex(logs.store, catalog.index).copies_of(id_keys(pa.table({"id": [record_id]})))
    files = {
        f.file: f for f in catalog.landed_after(catalog.indexed_through) if isinstance(f, RowFile)
    }
    for instant in copies["time"].tolist():
        near = catalog.files_in(instant - instant % size)
        files |= {f.file: f for f in near if f.earliest <= instant <= f.latest}
    found = []
    for listed in files.values():
        rows = logs.store.read_table(listed.file)
        found.append(rows.filter(pc.equal(rows["id"], record_id)).sort_by("time")[:1])
    if not (found := list(filter(None, map(Door.of(logs.commits.state).admit, found)))):
        raise StreamtrainError(
            f"no landed record has the id {shown(record_id)}: it has not landed, was erased, "
            "or is older than retention.records"
        )
    return min(found, key=lambda rows: (event_times(rows)[0], rows["offset"][0].as_py()))


def _notes(served: float | None, score: float, schema: Schema, is_stated: bool) -> Iterator[str]:
    if not is_stated:
        yield "this version was live at its time; set schema.served_version to know which scored it"
    if served is None or abs(served - score) <= _SAME_SCORE * max(1, abs(score)):
        return
    if schema.remembered:
        yield (
            "the served score differs: the request may have had other values than the record, "
            "or the server's activity may have been behind by more than activity.lag"
        )
    else:
        yield "the served score differs: the request may have had other values than the record"
