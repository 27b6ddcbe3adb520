"""Tells a decision that was lost from a payment that no server was asked about.

The two look alike, and either mistake spoils the model. If blocked payments are learned as good,
it forgets the frauds that it catches. If payments that passed are taken as blocked, it never sees
its false alarms, and flags more and more. So its flag stands in for a missing decision only where
servers are known to decide nearly every payment.
"""

import numpy as np
import pyarrow as pa

from streamtrain.config.settings import Config
from streamtrain.records.key_sets import distinct, is_among
from streamtrain.records.keys import id_keys
from streamtrain.records.tables import event_times, window_starts
from streamtrain.records.times import micros
from streamtrain.store.cutoffs import Moment
from streamtrain.store.decisions import NO_ACTION, RULE_MATCH
from streamtrain.store.index import IdIndex

_NEARLY_ALL = 0.9
_LEAST_ROWS_A_WINDOW = 20


def may_serve_flags(index: IdIndex, config: Config) -> bool:
    return bool(config.decision.is_set and config.decision_topic and index.has_decisions)


def are_flags_served(traffic: pa.Table, index: IdIndex, moment: Moment, config: Config) -> bool:
    """Goes by the sample of traffic as of that moment, as far back as the index remembers.

    A window with no decision at all says nothing, since that is just how an outage looks.
    """
    if not may_serve_flags(index, config):
        return False
    rows = traffic.select(["time", "id"])
    rows = rows.filter(event_times(rows) >= moment.time - micros(config.id_memory))
    keys = id_keys(rows)
    decisions = index.decisions_of(distinct(keys))
    decisions = decisions[decisions["entry"] <= moment.entry]
    decisions = decisions[~np.isin(decisions["kind"], (NO_ACTION, RULE_MATCH))]
    _, windows = np.unique(window_starts(rows, micros(config.window.size)), return_inverse=True)
    sizes = np.bincount(windows)
    decided = np.bincount(windows, is_among(keys, decisions["key"]))
    is_telling = (decided > 0) & (sizes >= _LEAST_ROWS_A_WINDOW)
    is_covered = is_telling & (decided >= _NEARLY_ALL * sizes)
    return bool(sizes[is_covered].sum() > sizes[is_telling].sum() / 2)
