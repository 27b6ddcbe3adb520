"""Which entities a cold fit takes, given what their trials show."""

import gc
import weakref

import numpy as np
import pytest

from streamtrain.learning import column_choice
from streamtrain.learning.quality.evaluation import standard_error
from streamtrain.records.encoding import Encoding
from streamtrain.records.schema import Schema
from tests.payments import as_table, make_config, payments


def is_taken(tmp_path, monkeypatch, standard_errors, is_in_use, windows=20):
    class Trial:
        def __init__(self, *_):
            pass

        def split_of(self, _):
            return 1

        def gain(self, without, columns, split):
            return (0, 1, 0) if without else (standard_errors, 1, 0)

    monkeypatch.setattr(column_choice, "_Trial", Trial)
    monkeypatch.setattr(column_choice, "windows_with", lambda *_: np.arange(windows))
    schema = Schema.of(make_config(tmp_path, schema={"entities": {"card": ["card"]}}))
    in_use = ["card"] if is_in_use else []
    choice = column_choice.choose_columns(None, None, Encoding.following(None, schema), 1, in_use)
    assert ("left out" in choice.reason) == (not choice.columns)
    return bool(choice.columns)


@pytest.mark.parametrize(
    ("standard_errors", "is_in_use", "windows", "expected"),
    [
        (0.9, False, 20, True),  # one burst alone can show no more than one standard error
        (-0.1, False, 20, False),
        (-1.9, True, 20, True),
        (-2.1, True, 20, False),
        (-0.1, True, 2, False),  # in use only because it could not yet be tried
    ],
)
def test_entity_enters_on_a_gain_and_leaves_on_clear_harm(
    tmp_path, monkeypatch, standard_errors, is_in_use, windows, expected
):
    assert is_taken(tmp_path, monkeypatch, standard_errors, is_in_use, windows) == expected


def test_gain_in_one_window_is_one_standard_error():
    gains, starts = np.repeat([5.0, 0, 0, 0], 100), np.repeat(np.arange(4), 100)
    assert standard_error(gains, starts) == pytest.approx(gains.sum())


def test_trials_rows_are_freed_without_waiting_for_a_collection(tmp_path):
    config = make_config(tmp_path)
    rows = as_table(payments([0]), config)
    encoding = Encoding.following(None, Schema.of(config)).learn(rows, cold=True)
    gc.disable()
    try:
        trial = weakref.ref(column_choice._Trial(rows, np.ones(len(rows)), encoding, 1))
        assert trial() is None
    finally:
        gc.enable()
