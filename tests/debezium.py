"""The simulated payments nested and wrapped, and their frauds as a feed of disputes."""

import base64
from datetime import datetime

NESTED_SCHEMA = {
    "id": "id",
    "time": "created_at",
    "label": "fraud",
    "label_id": "payment.id",
    "label_time": "opened_at",
    "label_default": 1,
    "features": [
        "amount.value",
        "shop.kind",
        "shop.online",
        "card.km",
        "card.device.days",
        "card.recent",
    ],
    "categorical": ["shop.kind"],
}
_DECIMAL = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2"},
}
_ROW = [
    {"field": "created_at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    {"field": "amount", "type": "struct", "fields": [{"field": "value", **_DECIMAL}]},
]
_DESCRIBED = {
    "type": "struct",
    "fields": [{"field": side, "type": "struct", "fields": _ROW} for side in ("before", "after")],
}


def micros(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000) * 1000


def cents(amount):
    return base64.b64encode(round(amount * 100).to_bytes(4, signed=True)).decode()


def nested(payment):
    days = payment["device_days"]
    return {
        "id": payment["payment_id"],
        "created_at": payment["time"],
        "amount": {"value": payment["amount"], "currency": "EUR"},
        "shop": {"kind": payment["merchant"], "online": payment["online"]},
        "card": {
            "km": payment["km_from_home"],
            "device": None if days is None else {"days": days},
            "recent": payment["recent_payments"],
        },
    }


def change(op, row, at=None, before=None):
    sides = {"before": row, "after": None} if op == "d" else {"before": before, "after": row}
    return sides | {"op": op, "source": {"ts_ms": micros(at) // 1000 if at else 0}}


def wrapped(payment, op="c"):
    """With Connect's schema, a decimal amount and a time in microseconds."""
    row = nested(payment) | {"created_at": micros(payment["time"])}
    row["amount"]["value"] = cents(payment["amount"])
    return {"schema": _DESCRIBED, "payload": change(op, row, payment["time"])}


def dispute(payment):
    return {
        "id": f"d{payment['payment_id']}",
        "payment": {"id": payment["payment_id"]},
        "opened_at": payment["reported_at"],
    }
