"""A fit's checkpoint is picked up only by the very same fit."""

import numpy as np

from streamtrain.store.checkpoints import Checkpoints


def weighing_frauds_by(weight):
    return lambda margins, rows: (weight * margins, weight)


class InTheJvm:
    """Py4J numbers its objects from 0 in each process."""

    def __repr__(self):
        return "JavaObject id=o57"


def checkpoints(folder, **parameters):
    return Checkpoints.of(str(folder), b"", parameters)


def test_new_function_at_an_old_ones_address_starts_afresh(tmp_path):
    for weight in range(1, 20):
        own = checkpoints(tmp_path, custom_obj=weighing_frauds_by(weight))
        assert own.latest() is None
        own.save(10, b"trees")


def test_another_object_that_prints_alike_starts_afresh(tmp_path):
    first, second = InTheJvm(), InTheJvm()
    checkpoints(tmp_path, custom_obj=first).save(10, b"trees")
    assert checkpoints(tmp_path, custom_obj=second).latest() is None


def test_same_function_and_equal_numbers_resume(tmp_path):
    objective = weighing_frauds_by(5)
    checkpoints(tmp_path, custom_obj=objective, eta=np.float32(0.5)).save(10, b"trees")
    assert checkpoints(tmp_path, custom_obj=objective, eta=np.float32(0.5)).latest() == b"trees"
