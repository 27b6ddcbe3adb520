"""Seeded card payments, about 1% of them fraud, by thieves who change their ways."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

Payment = dict[str, object]

START = datetime(2025, 3, 1, tzinfo=UTC)
FRAUD_RATE = 0.01
REPORT_MINUTES = 25
TERMINALS, _TAKEN_SHARE = 300, 0.4
MERCHANTS = ("grocery", "fuel", "restaurant", "travel", "electronics", "jewellery", "games")
SCHEMA = {
    "id": "payment_id",
    "time": "time",
    "label": "fraud",
    "features": ["amount", "merchant", "online", "km_from_home", "device_days", "recent_payments"],
    "categorical": ["merchant"],
}
ENTITIES = {"entities": {"terminal": ["terminal"]}, "amount": "amount"}
ANSWERS = {
    "name": "answers",
    "topic": "answers",
    "payment": "payment_id",
    "outcome_observed": 'status == "approved"',
}
DECLINES = {
    "name": "declines_10m",
    "stream": "answers",
    "by": ["terminal"],
    "where": 'status == "declined"',
    "op": "count",
    "over": "10m",
}
_DECLINED_OF_HONEST, _DECLINED_OF_FRAUDS, _DECLINED_IN_A_BURST = 0.02, 0.1, 0.4
_ANSWERED_AFTER = timedelta(milliseconds=200)
BURST_PAYMENTS, BURST_GAP = 40, timedelta(milliseconds=250)
_UNREPORTED: Payment = {"fraud": None, "reported_at": None}


@dataclass(frozen=True)
class PayerProfile:
    """How one kind of payer behaves. Amounts, distances and days are medians."""

    amount: float
    merchant_odds: tuple[float, ...]
    online_share: float
    km_from_home: float
    device_days: float
    recent_payments: float


CUSTOMERS = PayerProfile(35, (30, 16, 22, 6, 9, 2, 15), 0.35, 6, 200, 0.8)
STOLEN_CARDS = PayerProfile(210, (4, 8, 3, 20, 35, 27, 3), 0.15, 70, 120, 1.3)
"""Stolen cards are used in shops far from home, on goods that sell on."""
CARD_TESTING = PayerProfile(9, (10, 4, 10, 2, 6, 1, 67), 0.95, 6, 14, 2.6)
"""Bursts of small online payments from new devices, to learn which stolen numbers work."""


def simulate_hour(hour: int, count: int, thieves: PayerProfile, seed: int = 0) -> list[Payment]:
    """The payments of one hour after START, in time order."""
    random = np.random.default_rng([seed, hour])
    is_fraud = random.random(count) < FRAUD_RATE
    frauds = iter(_features(random, thieves, int(is_fraud.sum())))
    honest = iter(_features(random, CUSTOMERS, int((~is_fraud).sum())))
    milliseconds = np.sort(random.integers(3_600_000, size=count)).tolist()
    return [
        {
            "payment_id": f"p{hour}-{position}",
            "time": (START + timedelta(hours=hour, milliseconds=offset)).isoformat(),
            **next(frauds if fraud else honest),
            "fraud": int(fraud),
        }
        for position, (offset, fraud) in enumerate(zip(milliseconds, is_fraud, strict=True))
    ]


def compromised_terminals(hour: int) -> list[str]:
    """Every four hours thieves take over another one, and keep it for eight."""
    return [
        f"T{37 * (began // 4) % TERMINALS}"
        for began in range(max(hour - 7, 0), hour + 1)
        if began % 4 == 0
    ]


def at_terminals(payments: list[Payment], hour: int, seed: int = 0) -> list[Payment]:
    """At a compromised terminal many payments are frauds, and nothing but its past shows it."""
    random = np.random.default_rng([hour, TERMINALS + seed])
    compromised = compromised_terminals(hour)
    terminals = (f"T{number}" for number in random.integers(TERMINALS, size=len(payments)))
    is_taken = (random.random(len(payments)) < _TAKEN_SHARE).tolist()
    return [
        payment
        | {"terminal": at, "fraud": int(payment["fraud"] == 1 or (taken and at in compromised))}
        for payment, at, taken in zip(payments, terminals, is_taken, strict=True)
    ]


def burst(hour: int, minute: int) -> list[Payment]:
    """Thieves try a list of cards at one terminal. Each payment alone looks like any other."""
    random = np.random.default_rng([hour, BURST_PAYMENTS])
    began, terminal = START + timedelta(hours=hour, minutes=minute), f"T{2 + 7 * hour}"
    return [
        {"payment_id": f"b{hour}-{minute}-{at}", "time": (began + at * BURST_GAP).isoformat()}
        | features
        | {"terminal": terminal, "fraud": 1}
        for at, features in enumerate(_features(random, CUSTOMERS, BURST_PAYMENTS))
    ]


def with_statuses(payments: list[Payment], seed: int = 0) -> list[Payment]:
    """The issuer declines a few honest payments, more frauds, and many of a burst's dead cards."""
    draws = np.random.default_rng([seed, len(payments)]).random(len(payments))

    def status(payment: Payment, draw: float) -> str:
        share = _DECLINED_OF_FRAUDS if payment["fraud"] else _DECLINED_OF_HONEST
        if str(payment["payment_id"]).startswith("b"):
            share = _DECLINED_IN_A_BURST
        return "declined" if draw < share else "approved"

    return [p | {"status": status(p, draw)} for p, draw in zip(payments, draws, strict=True)]


def answer_to(payment: Payment) -> Payment:
    """The issuer's event for a payment that has its status."""
    time = datetime.fromisoformat(str(payment["time"])) + _ANSWERED_AFTER
    return {
        "payment_id": payment["payment_id"],
        "time": time.isoformat(),
        "status": payment["status"],
    }


def with_report_times(payments: list[Payment], seed: int = 0) -> list[Payment]:
    """As a chargeback feed has them: only frauds that went through are reported, and late."""
    minutes = np.random.default_rng(seed).lognormal(np.log(REPORT_MINUTES), 1, len(payments))

    def reported(payment: Payment, after: float) -> Payment:
        time = datetime.fromisoformat(str(payment["time"])) + timedelta(minutes=round(after) + 1)
        return payment | {"reported_at": time.isoformat()}

    return [
        reported(payment, after)
        if payment["fraud"] and payment.get("status") != "declined"
        else payment | _UNREPORTED
        for payment, after in zip(payments, minutes, strict=True)
    ]


def _features(random: np.random.Generator, habits: PayerProfile, count: int) -> list[Payment]:
    def around(median: float, spread: float) -> list[float]:
        return list(random.lognormal(np.log(median), spread, count).round(2).tolist())

    odds = np.array(habits.merchant_odds)
    columns = zip(
        around(habits.amount, 1.0),
        random.choice(MERCHANTS, count, p=odds / odds.sum()).tolist(),
        (random.random(count) < habits.online_share).tolist(),
        around(habits.km_from_home, 1.2),
        around(habits.device_days, 1.2),
        random.poisson(habits.recent_payments, count).tolist(),
        strict=True,
    )
    # An online payment has no place, and one in a shop has no device.
    return [
        {
            "amount": amount,
            "merchant": merchant,
            "online": online,
            "km_from_home": None if online else km,
            "device_days": days if online else None,
            "recent_payments": recent,
        }
        for amount, merchant, online, km, days, recent in columns
    ]
