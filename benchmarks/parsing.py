"""The parser's rate on the same fields, sent flat and in other ways. It needs no Spark.

python -m benchmarks.parsing
"""

import json
import sys
import time
from collections import defaultdict
from statistics import median

import pyarrow as pa
from msgspec.structs import replace

from benchmarks.results import REPEATS, Figures
from benchmarks.synthetic import feature_names, matrix_and_labels
from streamtrain.records import times
from streamtrain.records.batches import parse_records
from streamtrain.records.schema import Schema

ROWS, FEATURES, GROUPS = 10_000, feature_names(30), 6
LEAST = {"nested": 0.5, "one number quoted": 1 / 1.5}


def _sides() -> dict[str, tuple[Schema, list[dict]]]:
    matrix, labels = matrix_and_labels(ROWS, len(FEATURES))
    heads = [
        {"id": f"p{n}", "time": "2026-01-01T10:00:00Z", "label": int(labels[n])}
        for n in range(ROWS)
    ]
    values = [
        dict(zip(FEATURES, row, strict=True)) for row in matrix.astype(float).round(4).tolist()
    ]
    groups = {f"g{at}": FEATURES[at::GROUPS] for at in range(GROUPS)}
    flat = [head | row for head, row in zip(heads, values, strict=True)]
    nested = [
        head | {group: {name: row[name] for name in names} for group, names in groups.items()}
        for head, row in zip(heads, values, strict=True)
    ]
    schema = Schema("binary", "time", "label", tuple(FEATURES), id="id")
    paths = replace(
        schema, features=tuple(f"{g}.{n}" for g, names in groups.items() for n in names)
    )
    changes = [{"before": None, "after": row, "op": "c", "source": {"ts_ms": 1}} for row in nested]
    return {
        "flat": (schema, flat),
        "nested": (paths, nested),
        "one number quoted": (schema, [row | {"f0": str(row["f0"])} for row in flat]),
        "nested, from Debezium": (replace(paths, envelope="debezium"), changes),
    }


if __name__ == "__main__":
    sides = {
        name: (schema, pa.array([json.dumps(r).encode() for r in rows]))
        for name, (schema, rows) in _sides().items()
    }
    rates = defaultdict(list)
    for name in [*sides] * 5 * REPEATS:
        (schema, payloads), began = sides[name], time.process_time()
        assert len(parse_records(payloads, schema, times.now()).table) == ROWS
        rates[name].append(ROWS / 1000 / (time.process_time() - began))
    with Figures("parsing") as figures:
        figures.compare("Thousands of records parsed a second", rates)
    slow = [
        name for name, least in LEAST.items() if median(rates[name]) < least * median(rates["flat"])
    ]
    sys.exit(f"Too slow: {', '.join(slow)}" if slow else 0)
