"""A backtest's scores, with a row for each of the file's. A rejected row is all null."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamtrain.backtest.replay import Landed, Replay
from streamtrain.batch.score import nullable


def score_table(runs: Mapping[str, Replay], landed: Landed, rows: int) -> pa.Table:
    """A score is null where no version was live, and a fixed model has no version."""
    starts = list(landed.windows)
    records = pa.concat_tables(t.select(["id", "time", "offset"]) for t in landed.windows.values())
    scores, versions = {}, {}
    for name, run in runs.items():
        suffix = f"_{name}" if len(runs) > 1 else ""
        scores[f"score{suffix}"] = nullable(np.concatenate([run.scores[s] for s in starts]))
        numbers = [run.versions.get(s, np.zeros(len(run.scores[s]), np.int64)) for s in starts]
        versions[f"version{suffix}"] = pa.array(found := np.concatenate(numbers), mask=found == 0)
    truth = nullable(np.concatenate([landed.truth[start] for start in starts]))
    if classes := next(iter(runs.values())).policy.config.schema.classes:
        truth = pa.array(classes).take(truth.cast(pa.int64()))
    known = {"id": records["id"], "time": records["time"], "label": truth}
    places = np.full(rows, -1)
    places[records["offset"]] = np.arange(len(records))
    return pa.table(scores | known | versions).take(pa.array(places, mask=places < 0))
