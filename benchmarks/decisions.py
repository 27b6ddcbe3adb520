"""Measures the cost rule, letting declines through, and how often a comparison cries wolf.

python -m benchmarks.decisions DATA_FOLDER [STUDY]...
"""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

from streamtrain import run_backtest
from streamtrain.backtest.report.verdicts import sentences
from streamtrain.config.loading import load_config
from streamtrain.config.settings import Config

COSTS = {"fraud": {"fixed": 15, "share": 1.0}, "wrong_decline": {"fixed": 5, "share": 0.02}}


def _config(folder: Path, name: str, **overrides: object) -> Config:
    environ = {f"STREAMTRAIN_{key}": str(value) for key, value in overrides.items()}
    return load_config(folder / f"{name}.yaml", environ)


def money(folder: Path) -> None:
    config = _config(folder, "handbook", SCHEMA__AMOUNT="TX_AMOUNT", DECISION__COSTS=COSTS)
    print(run_backtest(folder / "handbook.parquet", config).result.policies[0].quality.money)


def declines(folder: Path) -> None:
    def declining(**more: object) -> Config:
        return _config(
            folder, "handbook", SCHEMA__AMOUNT="TX_AMOUNT", DECISION__THRESHOLD=0.5, **more
        )

    for seed in range(3):
        given = partial(declining, TRAINING__SEED=seed)
        against = {f"{s:.0%} pass": given(DECISION__LET_THROUGH=s) for s in (0, 0.05)}
        result = run_backtest(folder / "handbook.parquet", given(), against=against).result
        print({run.policy: run.quality.average_precision for run in result.policies})
        print(*sentences(result), sep="\n", flush=True)


def seeds(folder: Path) -> None:
    for name in ("elec2", "ulb_creditcard", "bike_hourly"):
        verdicts: Counter[str] = Counter()
        for seed in range(0, 20, 2):
            first, second = (_config(folder, name, TRAINING__SEED=s) for s in (seed, seed + 1))
            done = run_backtest(folder / f"{name}.parquet", first, against={"other": second})
            verdicts[done.result.differences[0].verdict] += 1
        print(f"{name}, ten pairs of seeds: {dict(verdicts)}", flush=True)


def frozen(folder: Path) -> None:
    policies = ("incremental", "frozen")
    done = run_backtest(folder / "elec2.parquet", _config(folder, "elec2"), policies=policies)
    print(*sentences(done.result))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (money, declines, frozen, seeds)}
    for chosen in sys.argv[2:] or studies:
        studies[chosen](Path(sys.argv[1]))
