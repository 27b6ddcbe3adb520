"""Gives payments what was served for them, as the decision topic has it."""

import numpy as np
import pyarrow as pa

from streamtrain.records.decisions import SERVED_COLUMNS
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import id_keys, mix
from streamtrain.records.outcome_sources import NOT_TOLD, SERVED_ACTION
from streamtrain.records.tables import with_column
from streamtrain.store.decisions import BLOCKED, NO_ACTION, RULE_MATCH, standing_decisions
from streamtrain.store.index import IdIndex
from streamtrain.store.sorted_files import Records


def with_decisions(rows: pa.Table, index: IdIndex, entry: int) -> pa.Table:
    """Those that had landed by that ingest entry."""
    if not index.has_decisions:
        return rows
    decisions = index.decisions_of(distinct(id_keys(rows)))
    return as_decided(rows, decisions[decisions["entry"] <= entry])


def as_decided(rows: pa.Table, decisions: Records) -> pa.Table:
    """What a client has copied onto its record stands, since that is the answer which it used.

    It adds `served_action`, and the hashes of names as `served_by` and `served_rules`.
    """
    standing, keys = decisions[standing_decisions(decisions)], id_keys(rows)
    is_served = is_among(keys, standing["key"]) & np.asarray(rows["id"].is_valid())
    if not is_served.any():
        return rows
    own = standing[np.searchsorted(standing["key"].copy(), keys) * is_served]
    for name in SERVED_COLUMNS:
        copied = np.asarray(rows[name], np.float32)
        rows = with_column(rows, name, np.where(is_served & np.isnan(copied), own[name], copied))
    actions = np.where(is_served, own["kind"], NO_ACTION).astype(np.uint8)
    sources = np.asarray(rows["outcome_source"])
    is_told = (actions != NO_ACTION) & (sources == NOT_TOLD)
    rows = with_column(rows, "observed", np.where(is_told, actions != BLOCKED, rows["observed"]))
    rows = with_column(rows, "outcome_source", np.where(is_told, np.uint8(SERVED_ACTION), sources))
    rows = with_column(with_column(rows, "served_action", actions), "served_by", own["name"].copy())
    return rows.append_column("served_rules", _rules(own, is_served, decisions))


def _rules(own: Records, is_served: np.ndarray, decisions: Records) -> pa.Array:
    matches = decisions[decisions["kind"] == RULE_MATCH]
    by_decision: dict[int, list[int]] = {}
    for identity, name in zip(_identities(matches), matches["name"].tolist(), strict=True):
        by_decision.setdefault(identity, []).append(name)
    pairs = zip(_identities(own), is_served.tolist(), strict=True)
    names = [by_decision.get(identity, []) if is_own else [] for identity, is_own in pairs]
    return pa.array(names, pa.list_(pa.uint64()))


def _identities(decisions: Records) -> list[int]:
    sent = mix(decisions["key"], decisions["sent_at"].astype(np.uint64))
    return list(mix(sent, decisions["offset"].astype(np.uint64)).tolist())
