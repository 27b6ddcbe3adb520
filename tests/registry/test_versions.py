"""What rollbacks, exclusions and registered models leave behind."""

from functools import partial

import pytest

from connectors.errors import StreamtrainError
from streamtrain.registry import operations
from streamtrain.registry.models import read_model
from streamtrain.store.commits import actions
from tests.payments import FIRST_HOUR, HOUR, LENIENT, payments
from tests.replays import register
from tests.rig import Rig, labelled_rig


def live(rig):
    return rig.state.live.number


def test_rollback_goes_to_the_version_that_was_live_before_and_not_one_rolled_back(tmp_path):
    rig, rollback = labelled_rig(tmp_path), partial(operations.rollback, None, False)
    rig.feed(payments(range(3)))
    rig.act(rollback)
    rig.feed(payments([3, 4]))
    for number in (4, 3):
        rig.act(partial(operations.promote, number, False))
    seen = []
    for _ in range(2):
        rig.act(rollback)
        seen.append(live(rig))
    assert seen == [4, 1]
    with pytest.raises(StreamtrainError, match="no version that is kept was live before 1"):
        rig.act(rollback)


@pytest.mark.parametrize("is_excluded_first", [False, True])
def test_excluding_a_registered_files_rows_forces_a_cold_fit(tmp_path, is_excluded_first):
    rig = Rig(tmp_path, gate=LENIENT)
    steps = [
        partial(register, payments(range(3)), rig.config),
        partial(rig.act, actions.Excluded(FIRST_HOUR + HOUR, FIRST_HOUR + 2 * HOUR)),
    ]
    for action in steps[:: -1 if is_excluded_first else 1]:
        action()
    rig.feed(payments(range(3, 6)))
    assert [(c.version.fit.mode, c.version.fit.cause) for c in rig.commits] == [
        ("cold", "exclusion"),
        ("warm", "routine"),
    ]


@pytest.mark.parametrize("way", ["rollback", "feature removed", "register"])
def test_category_code_is_never_given_to_another_value(tmp_path, way):
    def at_shop(hour, shop):
        return [
            r | {"merchant": shop if n % 3 else "games"} for n, r in enumerate(payments([hour]))
        ]

    rig = Rig(
        tmp_path,
        window={"label_delay": "0s"},
        gate=LENIENT,
        training={"reservoir_rows": "all"},
    )
    rig.feed([*at_shop(0, "fuel"), *at_shop(1, "crypto"), *at_shop(2, "bakery")])
    if way == "rollback":
        rig.act(actions.RolledBack(1, discard_since=True))
    elif way == "register":
        register([*at_shop(0, "apples"), *at_shop(1, "apples")], rig.config)
    else:
        rig.restart(schema={"features": ["amount"], "categorical": []})
        rig.feed(at_shop(3, "bakery"))
        rig.restart(schema={"features": ["amount", "merchant"], "categorical": ["merchant"]})
    rig.feed([*at_shop(4, "apples"), *at_shop(5, "crypto"), *at_shop(6, "crypto")])

    given = set()
    for version in rig.state.versions.kept.values():
        field = read_model(rig.store, version).encoding.categories.get("merchant")
        given |= set(field.codes.items() if field else ())
    assert {name for name, _ in given} == {"games", "fuel", "crypto", "bakery", "apples"}
    assert len({code for _, code in given}) == len(given)
