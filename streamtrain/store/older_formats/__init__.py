"""Reads what earlier releases stored as today's format has it. Every conversion is here.

`document` and `table` are applied as a file is read. Format 1 also lacks two things that only a
caller can supply, for which there are `in_order_of_landing` and `sample_state`. What an old version
or rule scores with cannot be converted, and stays readable where it is used.

Documents are converted as plain JSON, so that no struct of today's is tied to an old layout.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.records.json_text import encode_json
from streamtrain.records.outcome_sources import REPORTED_OUTCOME
from streamtrain.records.tables import feature_columns, plain_labels, with_column, with_features
from streamtrain.records.times import EARLIEST, NEVER
from streamtrain.records.values import tidied
from streamtrain.store.cutoffs import EVERY_ENTRY, Moment, RowRange
from streamtrain.store.older_formats import activity
from streamtrain.store.samples import SampleState

Json = dict[str, Any]

# Before format 3 a weight had no cap. This is the highest that any config gives now.
_MOST_WEIGHT = 1000.0
_PROGRESS = (
    *("windows", "open_plan", "last_commit", "last_closed"),
    *("covered", "ahead", "closing_gaps", "step_gaps"),
)


def document(body: Json, stored_format: int) -> Json:
    """A log entry, a log's state, a manifest or a sample's state, as today's format has it."""
    if stored_format < 3:
        body = _document_as_format_3(body)
    if stored_format < 4 and body.get("entry", {}).get("type") == "list":
        body["entry"]["replaces"] = True
    if stored_format < 4:
        activity.as_format_4(body)
        if "counts" in body and "catalog" in body:
            body["counts"]["event"] = 0
        if erasures := body.get("erasures"):
            erasures["ids_are_pending"] = erasures.get("is_pending", False)
    return body


def table(rows: pa.Table, stored_format: int) -> pa.Table:
    """Any stored table, as today's format has it."""
    if stored_format < 3:
        rows = _table_as_format_3(rows)
    if stored_format < 4:
        rows = _table_as_format_4(rows)
    return rows


def _document_as_format_3(body: Json) -> Json:
    if "entry" in body:
        _entry(body["entry"])
    elif "lineup" in body:
        _commit_state(body)
    elif "inventory" in body:
        _ingest_state(body)
    elif "encoding" in body:
        # Format 1 gave codes to padded categories, which the parser now tidies.
        for field in body["encoding"]["categories"].values():
            field["codes"] = {tidied(c): code for c, code in field["codes"].items()} | field[
                "codes"
            ]
    return body


def _table_as_format_3(rows: pa.Table) -> pa.Table:
    names = rows.column_names
    if "inclusion" in names:
        weights = rows["weight"] if "weight" in names else np.ones(len(rows))
        return with_column(rows, "weight", pc.min_element_wise(weights, _MOST_WEIGHT))
    if names == ["time", "id", "label"]:
        return plain_labels(rows)
    if "observed" in names:
        unknown = np.full(len(rows), np.nan, np.float32)
        added = {
            "pass_chance": unknown,
            "served_version": unknown,
            "sent_at": np.zeros(len(rows), np.int64),
            "offset": np.arange(len(rows)),
        }
        for name in (name for name in added if name not in names):
            rows = with_column(rows, name, added[name])
        # Format 1 has only the order of landing. A negative offset is none of Kafka's.
        is_unknown = np.asarray(rows["sent_at"]) < EVERY_ENTRY
        rows = with_column(rows, "offset", np.asarray(rows["offset"]) - is_unknown * EVERY_ENTRY)
    return rows


def _table_as_format_4(rows: pa.Table) -> pa.Table:
    if "features" in rows.column_names:
        rows = _with_typed_names(rows)
    if "served_version" not in rows.column_names:
        return rows
    place = rows.column_names.index("served_version") + 1
    unknown = np.full(len(rows), np.nan, np.float32)
    rows = rows.add_column(place, "incumbent_score", pa.array(unknown))
    # Derived fields' inputs were landed among the keys.
    keys = rows["keys"].to_pylist() if "keys" in rows.column_names else [None] * len(rows)
    kept = (own and encode_json({n: v for n, v in own.items() if v is not None}) for own in keys)
    rows = rows.add_column(place + 1, "record", pa.array(kept, pa.binary()))
    # Only a record that said so was unobserved.
    sources = ~np.asarray(rows["observed"]) * np.uint8(REPORTED_OUTCOME)
    return rows.add_column(place + 2, "outcome_source", pa.array(sources))


def _with_typed_names(rows: pa.Table) -> pa.Table:
    """A sampled row cannot work a derived field out again, so its old value stands for the new."""
    columns = feature_columns(rows)
    typed = {
        name.replace(" = ", " := ", 1): column.combine_chunks()
        for name, column in columns.items()
        if name.startswith(("number = ", "category = "))
    }
    return with_features(rows, typed) if typed else rows


def in_order_of_landing(rows: pa.Table, entry: int) -> pa.Table:
    """Rows of format 1 have no Kafka timestamp, so their file's entry says which copy is later."""
    is_unknown = np.asarray(rows["sent_at"]) == 0
    if not (is_unknown & (np.asarray(rows["offset"]) < 0)).any():
        return rows
    return with_column(rows, "sent_at", np.where(is_unknown, entry, rows["sent_at"]))


def sample_state(seed: int, moment: Moment, held: Iterable[RowRange]) -> SampleState:
    """Samples of format 1 have none stored. They stand for all but the held rows."""
    found = SampleState(seed, moment)
    for rows in held:
        found = found.marking(rows, is_sampled=False)
    return found


def _entry(entry: Json) -> None:
    if memory := entry.get("memory"):
        memory["secret"] = memory["new"].get("secret", "")
    match entry["type"]:
        case "window":
            for held in filter(None, (entry["held"], *entry.get("also_held", ()))):
                _held_window(held)
        case "register" if entry.get("first") is None:
            entry["first"] = entry["window"]["end"]
        case "batch":
            _files(entry.get("row_files", ()), entry.get("dead_letter_files", ()))
            for read in entry.get("reads", {}).values():
                _topic(read)


def _held_window(held: Json) -> None:
    if held.get("taken") is None and not held.get("is_late"):
        held["has_old_labels"] = True
    before, through = ([[start, EVERY_ENTRY]] for start in (held["start"] - 1, held["start"]))
    held["taken"] = held.get("taken") or {"after": before, "through": through}


def _commit_state(state: Json) -> None:
    for held in (*state["held"], *state["released"]):
        _held_window(held)
    if state["last_commit"]:
        _entry(state["last_commit"])
    versions = state.pop("lineup") | _popped(
        state, "tainted_through", "next_codes", "last_trained_at"
    )
    if versions["timeline"] and not versions.get("live_order"):
        promoted = (v["number"] for v in versions["kept"].values() if v["promoted"])
        versions["live_order"] = sorted(n for n in promoted if n <= versions["timeline"][-1][1])
    erasures = state.get("erasures", {})
    erasures["is_pending"] = erasures.pop("asked_at", None) is not None
    erasures["keys_done"] = 0 if erasures["is_pending"] else len(erasures.get("keys", ()))
    state |= {
        "progress": _popped(state, *_PROGRESS),
        "versions": versions,
        "secret": state.get("memory", {}).get("secret", ""),
        "held": {"waiting": state["held"], "released": state.pop("released")},
        "tally": {"fates": state.pop("decisions")} | _popped(state, "counts", "fraud_delays"),
    }


def _ingest_state(state: Json) -> None:
    state["catalog"] = state.pop("inventory")
    _files(state["catalog"]["rows"], state["dead_letters"])
    for topic in state["topics"].values():
        _topic(topic)
        topic["last_valid"] = {at: [topic["offsets"].get(at, 0), 0] for at in topic["clocks"]}


def _files(rows: Iterable[Json], dead_letters: Iterable[Json]) -> None:
    for listed in rows:
        listed |= {"earliest": EARLIEST, "latest": NEVER} | listed
    for listed in dead_letters:
        listed["earliest"] = EARLIEST


def _topic(topic: Json) -> None:
    if topic["id"] == "None":  # format 1's, for a broker without topic ids
        topic["id"] = None


def _popped(state: Json, *names: str) -> Json:
    return {name: state.pop(name) for name in names if name in state}
