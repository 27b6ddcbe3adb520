"""Nested Debezium payments and a feed of disputes give what the flat, joined file does."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamtrain import run_backtest
from streamtrain.backtest.report.overview import notes
from streamtrain.batch.fit import FitRequest, run_fit
from streamtrain.demo.simulator import with_report_times
from streamtrain.ingest.produce import produce_file
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from tests.debezium import NESTED_SCHEMA, change, dispute, nested, wrapped
from tests.payments import as_table, make_config, payments, write_lines
from tests.replays import replayed, versions
from tests.rig import frauds, goods
from tests.servers import serving
from tests.streaming import booster_checksums, send, train

WINDOW = {"label_delay": "30m", "label_horizon": "3h", "unlabelled": "negative"}
JOINED = with_report_times(payments(range(6)))
# Opened against a good payment, and deleted before its window matures.
WITHDRAWN = dispute(goods(JOINED)[0] | {"reported_at": JOINED[100]["time"]})
DISPUTES = [
    change("c", WITHDRAWN, WITHDRAWN["opened_at"]),
    change("d", WITHDRAWN, JOINED[200]["time"]),
    *(change("c", dispute(fraud)) for fraud in frauds(JOINED)),
]
CHANGES = [
    *map(wrapped, JOINED[:9]),
    wrapped(JOINED[3], "u"),
    wrapped(JOINED[4], "d"),
    *map(wrapped, JOINED[9:]),
]
ENVELOPES = {"envelope": "debezium", "label_envelope": "debezium"}


@pytest.fixture
def flat(tmp_path):
    return make_config(tmp_path / "flat", schema={"label_time": "reported_at"}, window=WINDOW)


@pytest.fixture
def files(tmp_path):
    stray = change("c", dispute({"payment_id": "unknown", "reported_at": JOINED[0]["time"]}))
    return write_lines(tmp_path / "p.jsonl", CHANGES), write_lines(
        tmp_path / "d.jsonl", [*DISPUTES, stray]
    )


@pytest.mark.parametrize("is_replayed", [False, True])
def test_feeds_go_through_kafka_to_the_served_model_of_the_joined_file(
    tmp_path, kafka, spark, flat, files, is_replayed
):
    kafka |= ENVELOPES | {"label_topic": kafka["topic"] + "-disputes"}
    config = make_config(tmp_path, kafka=kafka, schema=NESTED_SCHEMA, window=WINDOW)
    if is_replayed:
        records = FileOptions().records(files[0], Schema.of(config), [(None, files[1])])
        assert produce_file(records, config, None, None).label_file.unmatched == 1
    else:
        send(config, DISPUTES, topic=kafka["label_topic"])
        send(config, CHANGES)
    train(config, spark)

    expected = replayed(JOINED, flat)
    counts = StoreLogs(open_store(config.store)).ingest.state.counts
    assert booster_checksums(config) == [v.model.booster.sha256 for v in versions(expected)] != []
    assert (counts["tombstone"], counts["dead_letter"]) == (1, 0)
    scores = expected.last_model.score_rows(as_table(JOINED[:20], flat))
    with serving(config) as client:
        for shape in (nested, wrapped):
            answers = client.post("/predict", list(map(shape, JOINED[:20])))[1]
            assert [answer["score"] for answer in answers] == pytest.approx(scores, abs=1e-6)


def test_backtest_and_fit_of_two_files_equal_those_of_the_joined_one(tmp_path, flat, files):
    config = make_config(tmp_path, schema=NESTED_SCHEMA, window=WINDOW)
    options = FileOptions(**ENVELOPES)
    done = run_backtest(files[0], config, files[1], options=options)
    expected = run_backtest(pa.Table.from_pylist(JOINED), flat)
    assert done.scores.take([*range(9), *range(11, len(CHANGES))]).equals(expected.scores)
    assert f"1 of {len(DISPUTES) + 1} labels found no record" in "".join(notes(done.result))

    pq.write_table(pa.Table.from_pylist(JOINED), joined := tmp_path / "joined.parquet")
    apart = options.records(files[0], Schema.of(config), [(None, files[1])])
    run_fit(FitRequest(apart, out=tmp_path / "a.ubj", named=False), config)
    run_fit(
        FitRequest(options.records(joined, Schema.of(flat)), out=tmp_path / "b.ubj", named=False),
        flat,
    )
    assert (tmp_path / "a.ubj").read_bytes() == (tmp_path / "b.ubj").read_bytes()
