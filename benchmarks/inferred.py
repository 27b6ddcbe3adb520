"""Backtests the config that `init` infers, given only the label delay, on data that others made.

    python -m benchmarks.inferred DATA_FOLDER

The figure is average precision on the labelled rows of the second half of the days.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

from sklearn.metrics import average_precision_score

from benchmarks.pools import process_pool
from streamtrain.backtest.run import run_backtest
from streamtrain.config.loading import load_config
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.inference import infer

LABEL_DELAYS = {"otc": "7d", "sffsd": "1d"}
SEEDS = range(3)


def precision(path: Path, config_text: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(config_text)
        config = load_config(Path(folder, "config.yaml"), {"STREAMTRAIN_TRAINING__SEED": str(seed)})
    rows = run_backtest(FileOptions().records(path, Schema.of(config)), config).scores.to_pandas()
    start = rows.time.min().floor("D")
    middle = start + ((rows.time.max() - start) / 2).floor("D")
    measured = rows[(rows.time >= middle) & rows.label.notna()]
    return float(average_precision_score(measured.label, measured.score.fillna(0)))


def main(folder: Path) -> None:
    with process_pool() as pool:
        for name, delay in LABEL_DELAYS.items():
            path = folder / f"{name}.parquet"
            text = infer(path, [], [], FileOptions(), Hints(label_delay=delay), False).config
            figures = list(pool.map(partial(precision, path, text), SEEDS))
            each = ", ".join(f"{figure:.3f}" for figure in figures)
            print(f"{name}: {fmean(figures):.3f} ({each})", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
