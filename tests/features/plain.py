"""Activity columns as the manual defines them, a payment at a time. Times are seconds."""

from dataclasses import dataclass, field
from math import exp, log, nan

import pyarrow as pa

from streamtrain.features.aggregates.one_row import Question, RowReader
from streamtrain.features.aggregates.plan import lookups_for
from streamtrain.features.columns import Columns
from streamtrain.records.batches import parse_records
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.records.tables import features_as
from streamtrain.records.times import now
from streamtrain.serving.follower import Follower
from streamtrain.serving.metrics import ServerMetrics

DAY = 86_400
SPANS = {"10m": 600, "1h": 3600, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY}


@dataclass
class Paid:
    time: float
    keys: dict
    amount: float = nan
    reported: list = field(default_factory=list)
    """Pairs of a time and a label."""
    on_copies: list = field(default_factory=list)

    def label_at(self, moment, delay):
        timed = ((t if t > self.time else self.time + delay, t, y) for t, y in self.reported)
        if told := [each for each in timed if each[0] <= moment]:
            return max(told)[2]
        return self.on_copies[-1] if self.on_copies and self.time + delay <= moment else None

    def fraud_since(self, moment, delay):
        changes = {t for t, _ in self.reported} | {self.time + delay}
        since = None
        for time in sorted(t for t in changes if t <= moment):
            is_fraud = self.label_at(time, delay) == 1
            since = (time if since is None else since) if is_fraud else None
        return since


def plain_columns(asked, history, lag, delay, has_amount=True):
    moment, names, found = asked.time - lag, list(asked.keys), {}

    def sharing(payment, *entities):
        same = (p for p in history if all(p.keys[e] == payment.keys[e] for e in entities))
        return sorted(same, key=lambda p: p.time)

    def since_a_silence(payments, at, gap):
        kept = []
        for payment in reversed([p for p in payments if p.time <= at]):
            if (kept[-1].time if kept else at) - payment.time > gap:
                break
            kept.append(payment)
        return kept

    def total(payments, span, at, value=lambda p: 1):
        parts = (value(p) * exp((p.time - at) / SPANS[span]) for p in payments)
        return sum(part for part in parts if part == part)

    def ratio(above, below):
        return above / below if below > 1e-20 else nan

    def is_new(payment, *pair):
        if None in (payment.keys[e] for e in pair):
            return False
        met = sharing(payment, *pair)
        before = met[: next(at for at, p in enumerate(met) if p is payment)]
        return not before or payment.time - before[-1].time > 30 * DAY

    def amount(p):
        return p.amount

    def unless_refund(p):
        return p.amount if p.amount >= 0 else 0

    def priced(p):
        return p.amount >= 0

    for name in names:
        own, ripe_at = sharing(asked, name), moment - delay
        paid, ripe = (since_a_silence(own, at, 90 * DAY) for at in (moment, ripe_at))
        frauds = [(p, t) for p in own if (t := p.fraud_since(moment, delay)) is not None]
        latest = moment - max((t for _, t in frauds), default=nan)
        spent = [p for p, _ in frauds if p.time <= ripe_at]
        figures = {f"count_{span}": total(paid, span, moment) for span in SPANS}
        if has_amount:
            figures |= {
                f"amount_{span}": total(paid, span, moment, amount) for span in ("1h", "1d")
            }
            mean = ratio(*(total(paid, "30d", moment, v) for v in (unless_refund, priced)))
            good = [
                total(ripe, "30d", ripe_at, v) - total(spent, "30d", ripe_at, v)
                for v in (unless_refund, priced)
            ]
            usual = ratio(*good) if good[1] > 1e-4 * total(ripe, "30d", ripe_at, priced) else nan
            figures["amount_over_recent"] = ratio(asked.amount, mean)
            figures["amount_over_usual"] = ratio(asked.amount, usual)
        figures["seconds_since_last"] = moment - paid[0].time if paid else nan
        figures["seconds_since_first"] = min(moment - paid[-1].time, 30 * DAY) if paid else nan
        for span in ("1d", "7d", "30d"):
            count = figures[f"reports_{span}"] = sum(
                exp((t - moment) / SPANS[span]) for _, t in frauds if latest <= 90 * DAY
            )
            figures[f"report_rate_{span}"] = ratio(count, max(count, total(ripe, span, ripe_at)))
        figures["seconds_since_report"] = latest if latest <= 90 * DAY else nan
        slow = sum(exp((t - moment) / (90 * DAY)) for _, t in frauds)
        figures["report_age_days"] = 45 * log(ratio(slow, figures["reports_30d"]))
        for other in (each for each in names if each != name):
            figures[f"new_{other}_1d"] = total(
                paid, "1d", moment, lambda p, o=other, n=name: is_new(p, n, o)
            )
            if other > name:
                met = since_a_silence(sharing(asked, name, other), moment, 30 * DAY)
                figures[f"with_{other}"] = (
                    nan if asked.keys[other] is None else total(met, "30d", moment)
                )
        is_known = asked.keys[name] is not None
        found |= {f"activity.{name}.{n}": v if is_known else nan for n, v in figures.items()}
    return found


def stored_columns(logs, config, record):
    """As `score` gives them."""
    schema = Schema.of(config)
    schema = schema.remembering(schema.activity)
    rows = parse_records(
        pa.array([encode_json(record)]), scoring_schema_of(schema, schema), now()
    ).table
    columns = features_as(Columns.for_version(logs, config, schema)(rows), schema)
    return {
        n: c[0].as_py()
        for n, c in zip(schema.features, columns, strict=True)
        if n in schema.activity
    }


class Following:
    """A server's activity, which needs no version."""

    def __init__(self, store, config):
        self.follower, self.schema = (
            Follower(store, config, ServerMetrics("test")),
            Schema.of(config),
        )

    def columns(self, keys, time, amount=nan):
        self.follower.poll()
        served = self.follower.served.activity
        reader = RowReader(served.layout, served.activity)  # as if it had seen the whole topic
        hashed, columns = KeyHasher(reader.layout.log.secret).of_values, self.schema.activity
        by_fields = {entity.fields: hashed([keys[entity.name]]) for entity in self.schema.entities}
        lookups = lookups_for(tuple(column.figure for column in columns.values()), reader.layout)
        [answer] = reader.answers([Question.of(lookups, len(columns), by_fields, time, amount)])
        return dict(zip(columns, answer.values, strict=True))
