import pytest

from tests.payments import LENIENT, make_config, payments
from tests.replays import decisions, replayed, with_frauds

BUSY = 3000


def with_small_frauds(records, _):
    return [record | {"fraud": int(record["amount"] < 15)} for record in records]


def run_with(tmp_path, odd_windows, share, spoil=with_frauds, **gate):
    """Three clean hours, the odd ones, and two more clean ones."""
    odd = spoil(payments(range(3, 3 + odd_windows), BUSY), share)
    after = payments([3 + odd_windows, 4 + odd_windows], BUSY)
    config = make_config(
        tmp_path,
        gate=gate | LENIENT,
        training={"cold": {"num_round": 30}, "warm_rows": "all"},
    )
    return replayed([*payments(range(3), BUSY), *odd, *after], config)


@pytest.mark.parametrize(("share", "verdict"), [(0.2, "high"), (0, "low")])
def test_corrupt_window_is_measured_and_not_learned(tmp_path, share, verdict):
    run = run_with(tmp_path, 1, share)
    assert decisions(run) == ["promoted"] * 3 + ["held", "promoted"]
    held = run.commits[3]
    assert (held.label_check.verdict, held.quality.rows) == (verdict, BUSY)
    assert held.reason.startswith(f"held: {round(share * BUSY)} positives in 3,000 rows")
    last = run.commits[-1].version
    assert last.fit.rows + last.comparison.rows == 4 * BUSY


def test_lasting_rise_with_a_pattern_is_released_and_learned(tmp_path):
    run = run_with(tmp_path, 5, 0.2, with_small_frauds)
    assert decisions(run)[3:8] == ["held", "held", "promoted+self_released", "promoted", "promoted"]
    released = run.commits[5]
    assert "earlier held windows are released (2)" in released.reason
    assert run.commits[3].quality.calibration < 0.1
    assert run.commits[7].quality.calibration > 3 * run.commits[3].quality.calibration


@pytest.mark.parametrize("share", [0, 0.2])
def test_silence_and_frauds_on_random_rows_stay_held(tmp_path, share):
    assert decisions(run_with(tmp_path, 5, share))[3:8] == ["held"] * 5


def test_burst_whose_frauds_score_above_the_rest_is_learned_at_once(tmp_path):
    thieves = [r for r in payments(range(10, 30), BUSY) if r["fraud"]]
    hour = payments([3], BUSY)
    burst = [thief | {"time": r["time"]} for thief, r in zip(thieves, hour, strict=False)]
    config = make_config(tmp_path, gate=LENIENT, training={"cold": {"num_round": 30}})
    run = replayed([*payments(range(3), BUSY), *hour, *burst, *payments([4], BUSY)], config)
    assert decisions(run) == ["promoted"] * 4
    assert "as a real attack's do" in run.commits[3].reason
