import os
import stat

import pytest

from tests.payments import payments
from tests.rig import Rig


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(root):
    return {stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*")}


def test_only_the_owner_can_read_a_store(tmp_path):
    rig = Rig(tmp_path)
    rig.feed([*payments(range(3), 200), "junk"])
    assert (stat.S_IMODE(rig.config.store.stat().st_mode), modes(rig.config.store)) == (
        0o700,
        {0o700, 0o600},
    )


def test_store_that_all_could_read_is_closed_when_a_trainer_takes_it_over(tmp_path):
    rig = Rig(tmp_path)
    rig.feed([*payments(range(3), 200), "junk"])
    for path in rig.config.store.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    rig.restart()
    assert modes(rig.config.store) == {0o700, 0o600}


def test_store_whose_folder_has_the_group_bit_is_shared_with_that_group_alone(tmp_path):
    rig = Rig(tmp_path)
    rig.config.store.chmod(0o2755)
    rig.restart()
    rig.feed(payments(range(3), 200))
    assert modes(rig.config.store) == {0o2750, 0o640}
