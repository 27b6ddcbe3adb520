"""Puts what a server really ruled in the place of what lists and rules would rule now."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamtrain.decisions.actions import ALLOW, BLOCK, UNDECIDED
from streamtrain.decisions.contract import BY_THE_MODEL, NO_RULING, RuleOutcome, Ruling
from streamtrain.decisions.costs import Flags
from streamtrain.records.keys import hash_text
from streamtrain.records.tables import Floats
from streamtrain.store.commits.controls import Controls
from streamtrain.store.commits.rules import Rule
from streamtrain.store.decisions import NO_ACTION


def served_rulings(
    rows: pa.Table, rulings: Sequence[Ruling] | None, controls: Controls
) -> Sequence[Ruling] | None:
    """As `Rulebook.rulings`, for rows that labels.served has given their decisions.

    A decision does not say which rules failed or lacked a field, so that is still worked out.
    """
    if "served_action" not in rows.column_names:
        return rulings
    actions = np.asarray(rows["served_action"])
    is_by_the_model = np.asarray(rows["served_by"]) == np.uint64(hash_text(BY_THE_MODEL))
    is_a_flag = is_by_the_model & np.isin(actions, (ALLOW, BLOCK))
    overrides = np.where(is_a_flag, UNDECIDED, actions.astype(int)).tolist()
    matched, sent_at = rows["served_rules"].to_pylist(), rows["sent_at"].to_pylist()
    served, rules = list(rulings or [NO_RULING] * len(rows)), _rules_by_name(controls)
    for at in np.flatnonzero(actions != NO_ACTION).tolist():
        own = (_as_of(sent_at[at], rules[name]) for name in set(matched[at]) if name in rules)
        matches = {rule.name: RuleOutcome(rule.name, rule.identity, "matched") for rule in own}
        others = (o for o in served[at].outcomes if o.kind != "matched" and o.rule not in matches)
        served[at] = Ruling(overrides[at], outcomes=(*sorted(matches.values()), *others))
    return served if rulings or any(each != NO_RULING for each in served) else None


def served_flags(rows: pa.Table, flags: Flags, chances: Floats) -> tuple[Flags, Floats]:
    """With each payment's chance to pass. One that was let through had been flagged."""
    if "served_action" not in rows.column_names:
        return flags, chances
    actions, given = np.asarray(rows["served_action"]), np.asarray(rows["pass_chance"], float)
    is_served = actions != NO_ACTION
    given = np.where(np.isnan(given), actions != BLOCK, given)
    were_flagged = (actions == BLOCK) | (given < 1)
    return np.where(is_served, were_flagged, flags), np.where(is_served, given, chances)


def _rules_by_name(controls: Controls) -> dict[int, list[tuple[int, Rule]]]:
    """By the hash of a name, each rule that has had it, and from when."""
    rules: dict[int, list[tuple[int, Rule]]] = {}
    for rule_set in controls.rule_sets:
        for rule in rule_set.rules:
            rules.setdefault(hash_text(rule.name), []).append((rule_set.since, rule))
    return rules


def _as_of(sent_at: int, rules: Sequence[tuple[int, Rule]]) -> Rule:
    return next((rule for since, rule in reversed(rules) if since <= sent_at), rules[0][1])
