"""A backtest's comparisons in plain sentences."""

from collections.abc import Iterator

from streamtrain.backtest.declines import Declines
from streamtrain.backtest.differences import CONFIDENCE, Difference
from streamtrain.backtest.results import BacktestResult, PolicyResult

_TITLES = {
    "average_precision": "average precision",
    "rmse": "RMSE",
    "log_loss": "log loss",
    "loss": "money lost",
}


def recommendation(result: BacktestResult) -> str | None:
    """By money where there are costs. The first stays unless another is clearly better."""
    deciding = {found.contender: found for found in result.differences}.values()
    if not deciding:
        return None
    first = result.policies[0].policy
    if better := [found for found in deciding if found.verdict == "better"]:
        best = max(better, key=lambda found: (found.figure == "loss", found.gain))
        return f"Choose {best.contender}: beside {first}, {_worth(best)}."
    if close := [found for found in deciding if found.verdict != "worse"]:
        best = max(close, key=lambda found: (found.figure == "loss", found.gain))
        lead = f" {best.contender} may be, since {_worth(best)}, but that could be chance."
        return f"Keep {first}: nothing is clearly better.{lead if best.gain > 0 else ''}"
    nearest = max(deciding, key=lambda found: (found.figure == "loss", found.gain))
    return f"Choose {first}: beside {nearest.contender}, {_worth(nearest)}."


def sentences(result: BacktestResult) -> Iterator[str]:
    for found in result.differences:
        relation = f"{found.verdict} {'from' if found.verdict == 'too close to tell' else 'than'}"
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
