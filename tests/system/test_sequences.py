"""Whatever happens and in whatever order, the store holds what a plain model says.

It drives the trainer's own landing, steps and maintenance on a real folder, in one process.
`make sequences` runs 2,000 sequences. A new operation is a rule in one of `System`'s bases, and a
method of the model.
"""

import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from tests.system.checks import Checks
from tests.system.driver import Driver
from tests.system.erasures import Erasures
from tests.system.faults import Faults
from tests.system.operators import Operators
from tests.system.traffic import Traffic

SEQUENCES = int(os.environ.get("SEQUENCES", 16))
SEED = int(os.environ.get("SEED", 0))
PARTS_OF_A_RUN = max(SEQUENCES // 100, 2)


class System(Driver, Traffic, Operators, Erasures, Faults, Checks, RuleBasedStateMachine):
    """Its bases share the attributes that `Driver.start` sets."""


@pytest.mark.parametrize("part", range(PARTS_OF_A_RUN))
def test_store_agrees_with_a_plain_model_after_any_sequence(part):
    chosen = settings(
        max_examples=SEQUENCES // PARTS_OF_A_RUN,
        stateful_step_count=20,
        suppress_health_check=list(HealthCheck),
        # Shrinking takes minutes, and twenty steps can be read as they are.
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(SEED * PARTS_OF_A_RUN + part)(System), settings=chosen)
