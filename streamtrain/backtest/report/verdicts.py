"""A backtest's comparisons in plain sentences."""

import math
from collections.abc import Iterator

from streamtrain.backtest.declines import Declines
from streamtrain.backtest.differences import CONFIDENCE, Difference
from streamtrain.backtest.results import BacktestResult, PolicyResult
from streamtrain.learning.incumbent import more_needed

_TITLES = {
    "average_precision": "average precision",
    "rmse": "RMSE",
    "log_loss": "log loss",
    "loss": "money lost",
}
_WORTH_TELLING = 0.05


def recommendation(result: BacktestResult) -> str | None:
    """By money where there are costs. What runs today stays unless another is clearly better.

    That is the first fixed model, or without one the first policy.
    """
    today = result.models[0] if result.models else result.policies[0].policy
    beside = (found.beside(today) for found in result.differences)
    rivals = {found.contender: found for found in beside if found}
    if not rivals:
        return None
    # A clear gain comes first, and then one that may be.
    best = max(
        rivals.values(),
        key=lambda f: (f.verdict == "better", f.verdict != "worse", f.figure == "loss", f.gain),
    )
    if result.models and not result.trained_until:
        doubt = f" {_cannot_tell(best, result)}" * (best.verdict == "too close to tell")
        return (
            f"Neither side is recommended, so change nothing yet: {today} would look too good on "
            f"any of these rows that it was trained on. Say when its training data ends, with "
            f"--trained-until.{doubt}"
        )
    if best.verdict == "better":
        return f"Choose {best.contender}: compared with {today}, {_worth(best)}."
    if best.verdict == "worse":
        return f"Choose {today}: compared with {best.contender}, {_worth(best)}."
    return f"Keep {today}: nothing is clearly better. {_cannot_tell(best, result)}"


def _cannot_tell(found: Difference, result: BacktestResult) -> str:
    text = f"The data cannot tell {found.contender} from {found.against}"
    if found.low is None or found.high is None or math.isnan(found.high - found.low):
        return f"{text}: that takes at least four scored windows."
    quality = next(each.quality for each in result.policies if each.policy == found.against)
    size = getattr(quality.money if found.figure == "loss" else quality, found.figure)
    seen, what = (quality.positives, "frauds") if quality.positives else (quality.rows, "rows")
    gap = max(abs(found.difference), _WORTH_TELLING * abs(size))
    margin = found.difference - found.low if found.difference > 0 else found.high - found.difference
    if not (more := more_needed(seen, gap, margin)):
        return f"{text}, and they differ by too little to matter."
    return f"{text} on {seen:,} {what}: that would take about {more:,} more."


def sentences(result: BacktestResult) -> Iterator[str]:
    for found in result.differences:
        is_close = found.verdict == "too close to tell"
        relation = "not clearly different from" if is_close else f"{found.verdict} than"
        low, high = (
            bound if bound is None else _number(bound, found, "+")
            for bound in (found.low, found.high)
        )
        interval = (
            f"{CONFIDENCE:.0%} interval {low} to {high}"
            if low
            else "too few windows for an interval"
        )
        yield (
            f"{found.contender} is {relation} {found.against}: "
            f"{_TITLES[found.figure]} {_number(found.difference, found, '+')} ({interval})."
        )
    for policy in result.policies:
        if declines := policy.declines:
            yield _declines(policy, declines)


def _declines(policy: PolicyResult, declines: Declines) -> str:
    text = (
        f"{policy.policy} declined {declines.declined:,} payments, and never saw their labels. "
        f"It let {declines.let_through:,} more through, "
        f"of which {declines.frauds_let_through:,} were frauds"
    )
    text += (
        f" worth {declines.fraud_amount_let_through:,.0f}."
        if declines.fraud_amount_let_through
        else "."
    )
    if (seen := declines.estimated).recall is None or policy.quality.recall is None:
        return text
    return (
        f"{text} Its recall was {policy.quality.recall:.3f}, and would have been estimated at "
        f"{seen.recall:.3f} ({seen.recall_low:.3f} to {seen.recall_high:.3f})."
    )


def _worth(found: Difference) -> str:
    size = _number(abs(found.difference), found)
    if found.figure == "loss":
        return f"it loses {size} less money over this file"
    direction = "higher" if found.figure == "average_precision" else "lower"
    return f"its {_TITLES[found.figure]} is {size} {direction}"


def _number(value: float, of: Difference, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if of.figure == "loss" else f"{value:{sign}.4f}"
