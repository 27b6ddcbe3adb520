"""The last decider: it blocks what the model flags, and allows the rest."""

from collections.abc import Sequence

import numpy as np

from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.actions import ALLOW, BLOCK
from streamtrain.decisions.contract import BY_THE_MODEL, Decider, Payments, Ruling
from streamtrain.decisions.flagging import would_flag
from streamtrain.decisions.let_through import is_let_through, pass_chances
from streamtrain.records.hashing import KeyHasher

_ALLOWED = Ruling.of(ALLOW, BY_THE_MODEL)
_BLOCKED = Ruling.of(BLOCK, BY_THE_MODEL)


class ModelDecider(Decider):
    def __init__(self, decision: DecisionSettings, secret: bytes) -> None:
        self._decision = decision
        self._hasher = KeyHasher(secret) if secret and decision.let_through else None

    def decide(self, payments: Payments, so_far: Sequence[Ruling]) -> list[Ruling]:
        if payments.thresholds is None and self._decision.costs is None:
            return [_ALLOWED] * len(payments.scores)
        flags = would_flag(self._decision, payments.scores, payments.amounts, payments.thresholds)
        rulings = [_BLOCKED if is_flagged else _ALLOWED for is_flagged in flags.tolist()]
        if self._hasher is None or not flags.any():
            return rulings
        chances = pass_chances(self._decision, flags, payments.amounts)
        for at in np.flatnonzero(flags & (chances > 0)).tolist():
            if (name := payments.ids[at]) is not None:
                chance = float(chances[at])
                action = ALLOW if is_let_through(self._hasher, name, chance) else BLOCK
                rulings[at] = Ruling(action, BY_THE_MODEL, chance)
        return rulings
