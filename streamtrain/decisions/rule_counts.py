"""What each rule caught, what it cost in good payments, and what it added over the model."""

from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict
from numpy.typing import NDArray

from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.actions import ACTIONS, Actions
from streamtrain.decisions.contract import RuleOutcome
from streamtrain.decisions.costs import at_stake
from streamtrain.decisions.money import Outcomes
from streamtrain.labels.standing import Labels
from streamtrain.records.tables import Floats
from streamtrain.store.commits.measurements import RuleCounts
from streamtrain.store.commits.rules import Rule


class RuleResult(RuleCounts, frozen=True, kw_only=True, omit_defaults=False):
    name: str
    when: str
    then: str
    trial: bool
    final: bool
    """False while labels may still come for some of its matches."""
    by: str | None = None
    """Who applied it as it is now."""
    notice: str | None = None
    """Why it may not do what its author meant."""

    @classmethod
    def of(cls, rule: Rule, counts: RuleCounts, final: bool) -> Self:
        given = {"name": rule.name, "when": rule.when, "then": rule.then, "trial": rule.trial}
        return cls(**asdict(counts), **given, final=final)  # type: ignore[arg-type]


def count_rule(rule: Rule, rows: pa.Table, known: Labels, decision: DecisionSettings) -> RuleCounts:
    """Of rows `with_outcomes`."""
    if "matched" not in rows.column_names:
        return RuleCounts()
    matched = rows["matched"].combine_chunks()
    owners = np.asarray(pc.list_parent_indices(matched))
    tags = matched.flatten()

    def places_of(kind: Literal["matched", "missing", "error"]) -> NDArray[np.int64]:
        tag = RuleOutcome(rule.name, rule.identity, kind).tag
        return np.asarray(owners[np.asarray(pc.equal(tags, tag), bool)])

    places = places_of("matched")
    alone = np.asarray(rows["by_the_model"])[places]
    amounts = at_stake(rows["amount"].take(places))
    repeats = np.ones(len(places), np.int64)
    action = ACTIONS.index(rule.then)
    counts = count_matches(action, alone, known[places], amounts, decision, repeats)
    return counts + RuleCounts(errors=len(places_of("error")), missing=len(places_of("missing")))


def count_matches(
    action: int,
    by_the_model: Actions,
    known: Labels,
    amounts: Floats,
    decision: DecisionSettings,
    repeats: NDArray[np.int64],
) -> RuleCounts:
    """Of one rule's matches, each `repeats` times. It is taken as if no other had decided first."""
    is_fraud = known == 1
    frauds, goods = repeats * is_fraud, repeats * (known == 0)
    own = np.full(len(known), action, np.int8)
    saved = 0.0
    if decision.costs:
        no_flags = np.zeros(len(known), bool)
        before, after = (
            Outcomes.of(decision, no_flags, each, is_fraud, amounts).losses(
                decision, is_fraud, amounts
            )
            for each in (by_the_model, own)
        )
        saved = float((before - after) @ (frauds + goods))
    return RuleCounts(
        matched=int(repeats.sum()),
        frauds=int(frauds.sum()),
        fraud_amount=float(amounts @ frauds),
        goods=int(goods.sum()),
        good_amount=float(amounts @ goods),
        added_frauds=int(frauds @ (own != by_the_model)),
        added_goods=int(goods @ (own != by_the_model)),
        saved=saved,
    )


def finality(is_final: bool) -> str:
    return "final" if is_final else "provisional"


def rule_table(results: Iterable[RuleResult], has_costs: bool) -> list[list[str]]:
    """For the terminal and the pages alike."""
    titles = [
        "rule",
        "then",
        "matched",
        "frauds",
        "fraud amount",
        "good",
        "good amount",
        "added frauds",
        "added good",
    ]
    table = [titles + ["money saved"] * has_costs + ["missing", "errors", "labels"]]
    for own in results:
        figures = [own.matched, own.frauds, own.fraud_amount, own.goods, own.good_amount]
        figures += [own.added_frauds, own.added_goods, *[own.saved] * has_costs]
        figures += [own.missing, own.errors]
        then = own.then + " (trial)" * own.trial
        table.append(
            [own.name, then, *(f"{figure:,.0f}" for figure in figures), finality(own.final)]
        )
    return table
