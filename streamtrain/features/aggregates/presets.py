"""The columns that every entity has, as aggregates and a formula over them.

A formula is written once, for one request's floats and for a table's arrays alike.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamtrain.config.presets import MET, NEW_PARTNERS, SHARE
from streamtrain.records.aggregates import (
    AMOUNT,
    DECAYED_SUM,
    LABELS,
    NEW_PARTNER,
    ONE,
    PAYMENTS,
    PRICED,
    SINCE_FIRST_SEEN,
    SINCE_LAST_SEEN,
    SPENDING,
    SPENT,
    Aggregate,
    Figure,
    Timing,
)
from streamtrain.records.times import DAY, HOUR, MINUTE, SECOND

WEEK, MONTH = 7 * DAY, 30 * DAY
FORGOTTEN_AFTER = 90 * DAY

_SPANS = {"10m": 10 * MINUTE, "1h": HOUR, "1d": DAY, "7d": WEEK, "30d": MONTH}
# What is left of a sum once all its parts have been taken out again.
_RESIDUE = 1e-4
# Many ratios are 1 but for rounding, by which a tree could tell a server from its trainer.
_ROUNDING = 1e-5
_LEAST, _MOST = 1e-20, 1e30
# Added to a share's divisor, so that a key's only event being a decline does not read as 100%.
_PRIOR_EVENTS = 5
_AGE_RATE = DAY / MONTH - DAY / FORGOTTEN_AFTER


class Arithmetic(NamedTuple):
    where: Callable[..., Any]
    ratio: Callable[[Any, Any], Any]
    """Missing unless the divisor is positive."""
    log: Callable[[Any], Any]


def _ratios(above: Any, below: Any) -> Any:
    ratios = np.clip(above / np.where(below > _LEAST, below, np.nan), -_MOST, _MOST)
    return np.where(abs(ratios - 1) < _ROUNDING, 1, ratios)


def _ratio(above: float, below: float) -> float:
    ratio = above / below if below > _LEAST else math.nan
    if abs(ratio - 1) < _ROUNDING:
        return 1.0
    return math.copysign(_MOST, ratio) if abs(ratio) > _MOST else ratio


def _where(condition: bool, this: float, that: float) -> float:
    return this if condition else that


ARRAYS = Arithmetic(np.where, _ratios, np.log)
FLOATS = Arithmetic(_where, _ratio, math.log)


class Formula(NamedTuple):
    inputs: tuple[Aggregate, ...]
    compute: Callable[..., Any] | None = None
    """Of the `Arithmetic`, the row's amount and the inputs. Without it, the one input stands."""


def formula_of(figure: Figure, timing: Timing) -> Formula:
    if figure.aggregate and figure.name == SHARE:
        return Formula((figure.aggregate, figure.aggregate.unfiltered), _share)
    if figure.aggregate:
        return Formula((figure.aggregate,))
    key = figure.role or figure.key
    # A pair that is read the other way round has its partner's role.
    partner = figure.key if figure.role and figure.partner else figure.partner

    def paid(of: str, span: int, op: str = DECAYED_SUM) -> Aggregate:
        return Aggregate(PAYMENTS, key, op, of, span)

    def mature(of: str, span: int) -> Aggregate:
        return paid(of, span)._replace(delay=timing.label_delay)

    def reported(of: str, span: int, op: str = DECAYED_SUM) -> Aggregate:
        return Aggregate(LABELS, key, op, of, span, timing.label_delay)

    # A version keeps the values that it was trained on, and once refunds were in the mean.
    money, priced = (SPENT, SPENDING) if figure.timing else (AMOUNT, PRICED)
    since_report = reported("", 0, SINCE_LAST_SEEN)
    formulas = {
        "amount_1h": Formula((paid(AMOUNT, HOUR),)),
        "amount_1d": Formula((paid(AMOUNT, DAY),)),
        "amount_over_recent": Formula((paid(money, MONTH), paid(priced, MONTH)), _over_the_mean),
        "amount_over_usual": Formula(
            tuple(of(value, MONTH) for of in (mature, reported) for value in (money, priced)),
            _over_the_usual,
        ),
        "seconds_since_last": Formula((paid("", 0, SINCE_LAST_SEEN),)),
        "seconds_since_first": Formula((paid("", 0, SINCE_FIRST_SEEN),), _up_to_a_month),
        "seconds_since_report": Formula((since_report,), _since_report),
        "report_age_days": Formula(
            (since_report, reported(ONE, MONTH), reported(ONE, FORGOTTEN_AFTER)), _report_age
        ),
        NEW_PARTNERS: Formula((paid(NEW_PARTNER, DAY)._replace(partner=figure.partner),), _tidied),
        MET: Formula((paid(ONE, MONTH)._replace(partner=partner),)),
    }
    for name, span in _SPANS.items():
        reports = (since_report, reported(ONE, span))
        formulas[f"count_{name}"] = Formula((paid(ONE, span),))
        formulas[f"reports_{name}"] = Formula(reports, _reports)
        formulas[f"report_rate_{name}"] = Formula((*reports, mature(ONE, span)), _report_rate)
    return formulas[figure.name]


def _share(of: Arithmetic, amount: Any, chosen: Any, every: Any) -> Any:
    """A tree cannot divide, and ten declines mean little at a merchant with 200 payments."""
    return chosen / (every + _PRIOR_EVENTS)


def _over_the_mean(of: Arithmetic, amount: Any, total: Any, count: Any) -> Any:
    return of.ratio(amount, of.ratio(total, count))


def _over_the_usual(
    of: Arithmetic, amount: Any, total: Any, count: Any, fraud_total: Any, frauds: Any
) -> Any:
    good = count - frauds
    return _over_the_mean(
        of, amount, total - fraud_total, of.where(good > _RESIDUE * count, good, 0)
    )


def _up_to_a_month(of: Arithmetic, amount: Any, seconds: Any) -> Any:
    return of.where(seconds > MONTH / SECOND, MONTH / SECOND, seconds)


def _since_report(of: Arithmetic, amount: Any, since: Any) -> Any:
    return of.where(since > FORGOTTEN_AFTER / SECOND, math.nan, since)


def _reports(of: Arithmetic, amount: Any, since: Any, count: Any) -> Any:
    return of.where(since > FORGOTTEN_AFTER / SECOND, 0.0, count)


def _report_rate(of: Arithmetic, amount: Any, since: Any, count: Any, payments: Any) -> Any:
    """A report is about a payment of some days ago, so it is set against payments that old."""
    reports = _reports(of, amount, since, count)
    return of.ratio(reports, of.where(reports > payments, reports, payments))


def _report_age(of: Arithmetic, amount: Any, since: Any, monthly: Any, lasting: Any) -> Any:
    """Two decays give the reports' mean age, and so how long a key has been bad."""
    lasting = _reports(of, amount, since, lasting)
    return of.log(of.ratio(of.where(lasting > 0, lasting, math.nan), monthly)) / _AGE_RATE


def _tidied(of: Arithmetic, amount: Any, count: Any) -> Any:
    return of.where(count < _RESIDUE, 0.0, count)
