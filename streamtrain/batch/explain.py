"""The `explain` command's work: a landed record's version, score and reasons, worked out again."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa

from connectors.errors import StreamtrainError
from streamtrain.batch.landed import landed_decision, landed_record
from streamtrain.config.settings import Config
from streamtrain.decisions.actions import ACTIONS, REVIEW
from streamtrain.decisions.contract import BY_THE_MODEL, Ruling
from streamtrain.decisions.rulebook import Rulebook
from streamtrain.decisions.scoring import Scoring
from streamtrain.features.columns import Columns
from streamtrain.labels.served import as_decided
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, features_as, with_features
from streamtrain.records.times import iso
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits.versions import NO_VERSION, scored_by
from streamtrain.store.decisions import decisions_of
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
    """With the next two: as the decision topic has them. Failing that, by the lists and rules of
    its time, and today's `decision`."""
    action: str | None = None
    decided_by: str | None = None


def explain_record(config: Config, record_id: str) -> Explanation:
    return StoreLogs(open_store(config.store)).reading(partial(_explained, config, record_id))


def _explained(config: Config, record_id: str, logs: StoreLogs) -> Explanation:
    row = landed_record(config, record_id, logs)
    return explain_row(config, row, landed_decision(record_id, logs), logs)


def explain_row(
    config: Config, row: pa.Table, decision: pa.Table | None, logs: StoreLogs
) -> Explanation:
    """Of what `landed_record` and `landed_decision` give."""
    state = logs.commits.state
    record_id = row["id"][0].as_py()
    told: dict[str, object] = {}
    if decision:
        [told] = kept_fields_of(decision, ("action", "decided_by", "lacked"))
        row = as_decided(row, decisions_of(decision)).select(row.column_names)
    served = None if math.isnan(given := row["served_score"][0].as_py()) else given
    [instant], stated = event_times(row).tolist(), row["served_version"][0].as_py()
    number = int(scored_by(state.versions.changes, instant, stated))
    if number == NO_VERSION and math.isnan(stated):
        raise StreamtrainError(
            f"no version that is kept was live at {iso(instant)}: either there was none yet, "
            "or retention.versions has passed"
        )
    if number not in state.versions.kept:
        answer = f" {served:.6g}" if served is not None else ""
        answer += f" ({told['action']}, by {told.get('decided_by')})" if "action" in told else ""
        raise StreamtrainError(
            f"version {number} scored it{answer}, and is not kept: "
            "raise retention.versions for the future"
        )
    model = read_model(logs.store, state.versions.kept[number])
    schema = model.encoding.schema
    columns = Columns.for_version(logs, config, schema)
    rulebook = Rulebook.of(state.controls, today := Schema.of(config), state.secret)
    if rulebook and state.controls.rule_sets and today.entities:
        given = (logs.store, state, logs.ingest.state.catalog, config, today)
        row = with_features(row, Columns.of(*given, may_read_all=True).of_activity(row))
    scored = replace(Scoring.by(number, model, config, columns), rulebook=rulebook)(row)
    action: str | None = None
    decided_by = ruling = None
    if config.decision.is_set or scored.rulings:
        [ruling] = scored.decisions(state.secret)
        action, decided_by = ACTIONS[ruling.action], ruling.decided_by
    notes = list(_notes_on(ruling, is_logged="action" in told))
    if "action" in told:
        if action and (action, decided_by) != (told["action"], told.get("decided_by")):
            notes.append(f"worked out again, its action would be {action}, by {decided_by}")
        action, decided_by = str(told["action"]), str(told.get("decided_by", BY_THE_MODEL))
    if isinstance(lacked := told.get("lacked"), list) and lacked:
        notes.append(
            f"the online store gave its server no history for {', '.join(map(str, lacked))}"
        )
    row, [score] = scored.rows, scored.scores.tolist()
    [(*shares, bias)] = model.contributions(model.encoding.encode_table(row)).tolist()
    seen = (column[0].as_py() for column in features_as(row, schema))
    return Explanation(
        record_id,
        iso(instant),
        number,
        score,
        dict(zip(schema.features, shares, strict=True)),
        bias,
        {name: None if v != v else v for name, v in zip(schema.features, seen, strict=True)},
        served,
        [*_notes(served, score, schema, not math.isnan(stated)), *notes],
        action == "block" if action else None,
        action,
        decided_by,
    )


def _notes_on(ruling: Ruling | None, is_logged: bool) -> Iterator[str]:
    for outcome in ruling.outcomes if ruling else ():
        if outcome.kind == "error":
            yield f"the rule {outcome.rule} had an error, and did not match: {outcome.cause}"
        elif outcome.kind == "missing":
            yield f"the rule {outcome.rule} lacked a field, and did not match"
    if ruling and not is_logged and (ruling.action, ruling.decided_by) == (REVIEW, BY_THE_MODEL):
        yield "if its server had no review left for that day, the score decided instead"


def _notes(served: float | None, score: float, schema: Schema, is_stated: bool) -> Iterator[str]:
    if not is_stated:
        yield "this version was live at its time; set kafka.decision_topic to know which scored it"
    if served is None or abs(served - score) <= _SAME_SCORE * max(1, abs(score)):
        return
    if schema.remembered:
        yield (
            "the served score differs: the request may have had other values than the record, "
            "or the server's activity may have been behind by more than activity.lag"
        )
    else:
        yield "the served score differs: the request may have had other values than the record"
