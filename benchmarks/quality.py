"""Backtests the default policy on public data sets, and on spoilt copies of handbook.

    python -m benchmarks.quality DATA_FOLDER [STUDY]...

The folder holds NAME.parquet and NAME.yaml for each data set.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score

from benchmarks.pools import process_pool
from benchmarks.results import REPEATS, Figures
from streamtrain.backtest.results import PolicyResult
from streamtrain.backtest.run import run_backtest
from streamtrain.config.loading import load_config
from streamtrain.config.settings import PolicyName
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import with_column

DATA_SETS = ("handbook", "ulb_creditcard", "elec2", "bike_hourly", "outdoor_objects")
SEEDS = range(5)
DAY = np.timedelta64(1, "D")


def backtest(
    folder: Path,
    name: str,
    overrides: dict[str, object],
    change: Callable[[pa.Table], pa.Table] | None = None,
    policies: tuple[PolicyName, ...] = ("incremental",),
) -> list[PolicyResult]:
    environ = {f"STREAMTRAIN_{key}": str(value) for key, value in overrides.items()}
    config, path = load_config(folder / f"{name}.yaml", environ), folder / f"{name}.parquet"
    with tempfile.NamedTemporaryFile(suffix=".parquet") as changed:
        if change:
            pq.write_table(change(pq.read_table(path)), path := Path(changed.name))
        records = RecordFile(DataFile(path), Schema.of(config))
        return run_backtest(records, config, policies).result.policies


def show(title: str, *runs: PolicyResult) -> None:
    figures = [q.average_precision or q.rmse or q.log_loss for q in (run.quality for run in runs)]
    print(
        f"{title}: {fmean(figures):.4f} ({min(figures):.4f} to {max(figures):.4f}), "
        f"predicted/actual {fmean(run.quality.calibration or 0 for run in runs):.3f}, "
        f"trees {max(run.max_trees for run in runs)}, "
        f"held {sum(run.held_windows for run in runs)}, "
        f"late labels {runs[0].late_labels} learned and {runs[0].expired_labels} expired, "
        f"CPU {runs[0].training_cpu_seconds:.1f} s, wall {runs[0].wall_seconds:.1f} s",
        flush=True,
    )


def seeds(folder: Path) -> None:
    with process_pool() as pool:
        for name in DATA_SETS:
            runs = pool.map(partial(backtest, folder, name), ({"TRAINING__SEED": s} for s in SEEDS))
            show(f"{name}, {len(SEEDS)} seeds", *(run for [run] in runs))


def baselines(folder: Path) -> None:
    """On handbook, `cost` has the full retrain."""
    plain = {"lambda": 5, "max_bin": 256, "colsample_bynode": 1, "min_child_weight": 1}
    cases = {
        "full": ("full", {}),
        "full, with plain settings": ("full", {"TRAINING__PARAMS": plain}),
        "resample": ("resample", {}),
    }
    with process_pool() as pool:
        started = {
            f"{name}, {title}": pool.submit(backtest, folder, name, given, policies=(policy,))
            for name in DATA_SETS
            for title, (policy, given) in cases.items()
            if name != "handbook" or policy != "full"
        }
        for title, run in started.items():
            show(title, *run.result())


def cost(folder: Path) -> None:
    """Each run has one thread, so runs go side by side on as many cores as there are."""
    both = partial(backtest, folder, "handbook", policies=("incremental", "full"))
    with process_pool() as pool, Figures("backtest") as figures:
        runs = list(zip(*pool.map(both, [{}] * REPEATS), strict=True))
        for side in runs:
            show(f"handbook, {side[0].policy}", *side)
        for name in ("training_cpu_seconds", "wall_seconds"):
            found = {side[0].policy: [getattr(run, name) for run in side] for side in runs}
            figures.compare(f"A backtest of handbook: {name.replace('_', ' ')}", found)


def _days(rows: pa.Table) -> np.ndarray:
    times = rows["event_time"].to_numpy()
    return (times - times.min().astype("datetime64[D]")) // DAY


def corrupt(folder: Path) -> None:
    """Scores are judged by the true labels, which the policy never sees."""
    rows = pq.read_table(folder / "handbook.parquet")
    truth = rows["TX_FRAUD"].to_numpy()
    is_spoilt = (_days(rows) % 15 == 14) & (_days(rows) > 21)
    noise = is_spoilt & (np.random.default_rng(0).random(len(truth)) < 0.2)
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(with_column(rows, "TX_FRAUD", truth | noise), file.name)
        for check in ("true", "false"):
            config = load_config(folder / "handbook.yaml", {"STREAMTRAIN_GATE__LABEL_CHECK": check})
            done = run_backtest(RecordFile(DataFile(Path(file.name)), Schema.of(config)), config)
            scores = done.scores["score"].to_numpy()
            scored = ~np.isnan(scores)
            print(
                f"handbook, 1 day in 15 spoilt, label check {check}: "
                f"{average_precision_score(truth[scored], scores[scored]):.4f}, "
                f"predicted/actual {scores[scored].sum() / truth[scored].sum():.3f}, "
                f"{done.result.policies[0].decisions}"
            )


def _late_run(folder: Path, horizon: str, seed: int) -> tuple[PolicyResult, float]:
    """Also gives predicted over actual for the days after the first horizon."""
    rows = pq.read_table(folder / "handbook.parquet")
    truth = rows["TX_FRAUD"].to_numpy()
    is_late = truth * (np.arange(rows.num_rows) % 3 == 0)
    reported = rows["event_time"].to_numpy() + 30 * DAY * is_late
    given = {
        "SCHEMA__LABEL_TIME": "reported_at",
        "WINDOW__UNLABELLED": "negative",
        "WINDOW__LABEL_HORIZON": horizon,
        "TRAINING__SEED": seed,
    }
    config = load_config(
        folder / "handbook.yaml", {f"STREAMTRAIN_{k}": str(v) for k, v in given.items()}
    )
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(with_column(rows, "reported_at", reported), file.name)
        done = run_backtest(RecordFile(DataFile(Path(file.name)), Schema.of(config)), config)
    is_after = _days(rows) > 45
    return done.result.policies[0], done.scores["score"].to_numpy()[is_after].sum() / truth[
        is_after
    ].sum()


def late(folder: Path) -> None:
    with process_pool() as pool:
        for horizon, seeds_run in {"45d": SEEDS, "7d": SEEDS[:1]}.items():
            runs, ratios = zip(
                *pool.map(partial(_late_run, folder, horizon), seeds_run), strict=True
            )
            show(f"handbook, a third of frauds 30 days late, horizon {horizon}", *runs)
            spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
            print(f"  after day 45, predicted/actual {fmean(ratios):.3f} ({spread})")


def category(folder: Path) -> None:
    features = [*load_config(folder / "handbook.yaml", {}).schema.features, "TERMINAL_ID"]
    overrides = {"SCHEMA__FEATURES": features, "SCHEMA__CATEGORICAL": ["TERMINAL_ID"]}
    show("handbook with TERMINAL_ID as a category", *backtest(folder, "handbook", {**overrides}))


def _with_random_key(values: int, rows: pa.Table) -> pa.Table:
    return with_column(rows, "key", np.random.default_rng(values).integers(values, size=len(rows)))


def entities(folder: Path) -> None:
    raw = {"SCHEMA__FEATURES": list(load_config(folder / "handbook.yaml", {}).schema.features[:3])}
    real, random = (
        {"SCHEMA__AMOUNT": "TX_AMOUNT", "SCHEMA__ENTITIES": keys}
        for keys in ({"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"}, {"random": "key"})
    )
    cases = {
        "3 features": (raw, None),
        "3 features, customer and terminal": (raw | real, None),
        "15 features, 20,000 random keys": (random, partial(_with_random_key, 20_000)),
    }
    with process_pool() as pool:
        started = {
            title: pool.submit(backtest, folder, "handbook", *case) for title, case in cases.items()
        }
        for title, run in started.items():
            show(f"handbook, {title}", *run.result())


if __name__ == "__main__":
    studies = {
        study.__name__: study
        for study in (seeds, baselines, cost, corrupt, late, category, entities)
    }
    for chosen in sys.argv[2:] or studies:
        studies[chosen](Path(sys.argv[1]))
