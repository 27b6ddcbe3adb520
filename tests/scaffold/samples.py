"""Made-up files, and the configs that `init` infers from them."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from streamtrain.config.loading import load_config
from streamtrain.records.files.options import FileOptions
from streamtrain.scaffold import inference
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import read_sample
from streamtrain.scaffold.template import render_config
from tests.payments import write_lines


def guess_from(tmp_path, rows, label=None, reports=None, **hints):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.Table.from_pylist(rows), path)
    feeds = reports if isinstance(reports, dict) else {"labels": reports} if reports else {}
    files = (write_lines(tmp_path / f"{name}.jsonl", rows) for name, rows in feeds.items())
    samples = [(None, read_sample(file, FileOptions())) for file in files]
    hints = hints if reports else {"label_delay": "0s"} | hints
    return guess_config(read_sample(path, FileOptions()), Hints(label, **hints), samples)


def infer(tmp_path, rows, label=None, **hints):
    guess = guess_from(tmp_path, rows, label, **hints)
    (tmp_path / "config.yaml").write_text(render_config(guess))
    return load_config(tmp_path / "config.yaml", {})


def raw(count=3000, **columns):
    """Payments over ten days, of which one in twenty is a fraud. A column is made from those."""
    rng = np.random.default_rng(0)
    times = np.datetime64("2026-01-01T00:00:00") + np.arange(count) * (864_000 // count)
    table = {"payment_id": [f"p{n}" for n in range(count)], "time": times}
    table |= {"amount": rng.lognormal(3, 1, count), "is_fraud": (rng.random(count) < 0.05) * 1}
    for name, make in columns.items():
        table[name] = make(rng, table)
    return pa.table(table).to_pylist()


def keys(most, spell=str):
    return lambda rng, table: [spell(key) for key in rng.integers(most, size=3000).tolist()]


def inferred(path, labels=(), events=(), with_rules=False, **hints):
    """All that `init` does, with its config loaded."""
    done = inference.infer(path, labels, events, FileOptions(), Hints(**hints), with_rules)
    (path.parent / "config.yaml").write_text(done.config)
    return load_config(path.parent / "config.yaml", {}), done
