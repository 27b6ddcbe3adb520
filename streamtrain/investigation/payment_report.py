"""All that a payment's page says: what was decided and why, and what came before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from connectors.errors import StreamtrainError
from streamtrain.batch.explain import Explanation, explain_row
from streamtrain.batch.landed import landed_decision, landed_record
from streamtrain.decisions.contract import BY_THE_MODEL
from streamtrain.investigation.keys import EntityKey, latest_events, sources_of
from streamtrain.investigation.links import fraud_counts, key_text
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.originals import (
    LoggedEvent,
    Originals,
    event_fields,
    landed_events,
)
from streamtrain.investigation.outcomes import PaymentOutcomes, reports_of
from streamtrain.investigation.timeline import (
    ShownEvent,
    amount_of,
    as_texts,
    shown_events,
    shown_label,
)
from streamtrain.investigation.view import StoreView
from streamtrain.investigation.wording import meaning_of, value_text
from streamtrain.records.aggregates import PAYMENTS
from streamtrain.records.kept_fields import key_value
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.keys import id_keys
from streamtrain.records.tables import event_times
from streamtrain.records.times import DAY, iso
from streamtrain.store.commits.rules import Rule
from streamtrain.store.events import Events, is_an_outcome, without_outcomes

_REASONS = 5
# Of the odds' logarithm: a reason must move them by a tenth, and by a tenth of what the first does.
_LEAST_EFFECT, _LEAST_SHARE_OF_THE_FIRST = 0.1, 0.1
_LOOKED_BACK, _EARLIER_EVENTS_A_KEY = DAY, 8


class Reason(NamedTuple):
    column: str
    meaning: str
    value: str
    effect: float
    """On the model's margin, which for a binary task is the logarithm of the odds."""


class PaymentKey(NamedTuple):
    role: str
    key: EntityKey
    text: str | None
    frauds: int
    listed: str | None


@dataclass(frozen=True)
class PaymentReport:
    event: ShownEvent
    time: int
    decided_by: str | None
    rule: Rule | None
    """The one that decided, as it was then."""
    explanation: Explanation | None
    unexplained: str | None
    """Why there is no explanation."""
    reasons: list[Reason]
    keys: list[PaymentKey]
    story: list[ShownEvent]
    """Oldest first, with the payment itself."""
    fields: dict[str, str]


def payment_report(view: StoreView, record_id: str) -> PaymentReport:
    row = landed_record(view.config, record_id, view.logs)
    decision = landed_decision(record_id, view.logs)
    [time] = event_times(row).tolist()
    explanation, unexplained = None, None
    try:
        explanation = explain_row(view.config, row, decision, view.logs)
    except StreamtrainError as error:
        # Such as a version that is no longer kept. The rest of the story still stands.
        unexplained = str(error)

    conformed = view.rows_at([time])
    conformed = conformed.filter(id_keys(conformed) == id_keys(row)[0])[:1]
    outcomes = PaymentOutcomes.of(view, conformed)
    action, score, decided_by = outcomes.action_of(0), outcomes.score_of(0), None
    if explanation:
        action, decided_by = explanation.action, explanation.decided_by
        own = explanation.score if isinstance(explanation.score, float) else None
        score = own if explanation.served_score is None else explanation.served_score
    elif decision:
        [told] = kept_fields_of(decision, ("action", "decided_by"))
        action, decided_by = (
            key_value(told.get("action")),
            str(told.get("decided_by", BY_THE_MODEL)),
        )
    amount = amount_of(row["amount"][0].as_py())
    outcome = outcomes.word_for(0) if view.config.task == "binary" else None
    event = ShownEvent(PAYMENTS, iso(time), record_id, None, amount, score, action, outcome)

    schema = view.schema
    [fields] = kept_fields_of(row, (*schema.key_fields, *schema.sent_features))
    keys = _keys(view, fields)
    later = sorted(_following(view, row), key=lambda each: datetime.fromisoformat(each.time))
    return PaymentReport(
        event=event,
        time=time,
        decided_by=decided_by,
        rule=_rule_named(view, decided_by, row["sent_at"][0].as_py()),
        explanation=explanation,
        unexplained=unexplained,
        reasons=_reasons(view, explanation) if explanation else [],
        keys=keys,
        story=[*_leading_up(view, keys, time), event, *later],
        fields=as_texts({name: fields[name] for name in sorted(fields) if name.isprintable()}),
    )


def _reasons(view: StoreView, explanation: Explanation) -> list[Reason]:
    """The few columns that moved the score most. A multiclass task has no one score to move."""
    effects = {n: e for n, e in explanation.contributions.items() if isinstance(e, float)}
    names = sorted(effects, key=lambda name: -abs(effects[name]))[:_REASONS]
    first = abs(effects[names[0]]) if names else 0
    least = max(_LEAST_EFFECT * (view.config.task == "binary"), _LEAST_SHARE_OF_THE_FIRST * first)
    reasons = []
    for name in (name for name in names if abs(effects[name]) > least):
        column = view.schema.activity.get(name)
        value = value_text(explanation.features[name], column)
        reasons.append(Reason(name, meaning_of(name, column, view.config), value, effects[name]))
    return reasons


def _rule_named(view: StoreView, decided_by: str | None, sent_at: int) -> Rule | None:
    rule_sets = (each for each in view.state.controls.rule_sets[::-1] if each.since <= sent_at)
    rules = (rule for each in rule_sets for rule in each.rules)
    return next((rule for rule in rules if rule.control == decided_by and not rule.trial), None)


def _keys(view: StoreView, fields: dict[str, object]) -> list[PaymentKey]:
    known = {}
    for role in view.schema.entities:
        values = [key_value(fields.get(name)) for name in role.fields]
        if hashed := view.hasher.of_key(values):
            key = EntityKey(view.config.schema.entity_of(role.name), hashed)
            known[role.name] = (key, tuple(filter(None, values)))
    frauds = fraud_counts(view, [key for key, _ in known.values()])
    listings = KeyListings(view)
    return [
        PaymentKey(role, key, key_text(values), frauds[key], listings.action_for(key, values))
        for role, (key, values) in known.items()
    ]


def _leading_up(view: StoreView, keys: list[PaymentKey], time: int) -> list[ShownEvent]:
    """The last few events of each of its keys in streams such as logins, oldest first."""
    events: dict[object, LoggedEvent] = {}
    for source in (each for each in sources_of(view)[1:] if not each.follows):
        for key in {each.key for each in keys}:
            span = (time - _LOOKED_BACK, time)
            for record in latest_events(view, source, key, _EARLIER_EVENTS_A_KEY, *span):
                identity = (source.name, record["key"], record["time"], record["keys"].tobytes())
                events[identity] = LoggedEvent(source, record)
    in_order = sorted(events.values(), key=lambda event: event.time)
    return shown_events(view, in_order, Originals(view, in_order))


def _following(view: StoreView, row: pa.Table) -> Iterator[ShownEvent]:
    """The issuer's answers and the like, and the labels."""
    keys, [paid_at] = id_keys(row), event_times(row).tolist()
    reports = reports_of(view, keys)
    yield from _labels(view, without_outcomes(reports), paid_at)
    # An outcome is in the index by id even if there is no entity, and so no event log.
    outcome_times = reports["time"][is_an_outcome(reports["feed"])].tolist()
    logged = {source.name for source in sources_of(view)}
    for stream in (each for each in view.schema.streams if each.payment):
        times = {paid_at, *outcome_times}
        if stream.source in logged:
            files = view.event_log.files(stream.source, paid_at)
            times.update(view.event_log.find(stream.source, files, keys)["time"].tolist())
        events = {}
        for rows in landed_events(view, stream, sorted(times), keys):
            own = zip(event_times(rows).tolist(), event_fields(view, stream, rows), strict=True)
            for time, fields in own:
                event = ShownEvent(stream.name, iso(time), fields=as_texts(fields))
                events[repr(event)] = event
        yield from events.values()


def _labels(view: StoreView, labels: Events, paid_at: int) -> Iterator[ShownEvent]:
    _, firsts = np.unique(labels[["time", "feed", "source", "offset", "sent_at"]], True)
    for label in labels[firsts]:
        yield shown_label(view, label, iso(max(int(label["time"]), paid_at)), None)
