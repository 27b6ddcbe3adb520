"""Several feeds of labels, in files and on topics."""

import pyarrow as pa
import pytest

from connectors.errors import DataFileError, UsageError
from streamtrain.labels.files import LabelFiles
from streamtrain.records.files.options import FileOptions, named_paths
from streamtrain.records.schema import Schema
from streamtrain.store.backends import MemoryStore
from tests.labels.feeds import FEEDS, IDS, RECORDS, dispute, review
from tests.payments import LENIENT, make_config, write_lines
from tests.rig import Rig


def test_first_feed_that_has_spoken_stands_and_within_it_the_latest_word(tmp_path):
    window = {"label_delay": "0s", "label_horizon": "9h"}
    rig = Rig(tmp_path, store=MemoryStore(), labels=FEEDS, window=window, gate=LENIENT)
    reviews = [
        review(0, "OK", 1),
        review(1, "unsure", 1),
        review(2, "ok", 1),
        review(2, "fraud", 2),
    ]
    rig.land(0, [*reviews, review(3, "maybe", 1)], "reviews")
    rig.land(0, [dispute(0, 2), dispute(1, 2), dispute(4, 1)], "disputes")
    rig.land(0, RECORDS)
    rig.work()
    assert [rig.learned()[name] for name in IDS[:5]] == [0, 1, 1, 0, 1]
    counts, [letters] = rig.logs.ingest.state.counts, rig.logs.ingest.state.dead_letters
    assert (counts["label"], counts["tombstone"]) == (6, 1)
    assert 'verdict: "maybe"' in rig.store.read_table(letters.file)["reason"][0].as_py()


def feeds_read(tmp_path, config, *given):
    path = write_lines(tmp_path / "payments.jsonl", RECORDS)
    records = FileOptions().records(path, Schema.of(config), named_paths(given))
    files = LabelFiles(records.labels, config)
    files.meet(pa.concat_tables(records.tables()))
    return files.reports()["feed"].to_pylist(), files.counts().feeds_without_files


def test_empty_file_of_labels_is_refused(tmp_path):
    with pytest.raises(DataFileError, match="has no labels"):
        feeds_read(tmp_path, make_config(tmp_path), str(write_lines(tmp_path / "a.jsonl", [])))


def test_every_file_of_labels_is_read_or_the_call_is_refused(tmp_path):
    a = str(write_lines(tmp_path / "day=1.jsonl", [review(0, "fraud", 1)]))
    b = str(write_lines(tmp_path / "b.jsonl", [dispute(1, 1) | {"fraud": 1}]))
    window = {"size": "1h", "unlabelled": "negative"}
    config = make_config(tmp_path, labels=FEEDS, window=window)
    reviews, disputes = (feed.number for feed in config.labels)
    assert feeds_read(tmp_path, config, a, b) == ([reviews, disputes], [])
    assert feeds_read(tmp_path, config, f"disputes={b}", a) == ([disputes, reviews], [])
    assert feeds_read(tmp_path, config, f"disputes={b}") == ([disputes], ["reviews"])
    assert feeds_read(tmp_path, make_config(tmp_path, window=window), b, b) == ([0, 0], [])
    for given, advice in (((a, b, b), "which feed"), ((f"dispute={b}",), "did you mean disputes")):
        with pytest.raises(UsageError, match=advice):
            feeds_read(tmp_path, config, *given)


@pytest.mark.parametrize(
    ("feeds", "problem"),
    [
        ([FEEDS[0], FEEDS[0]], "same name"),
        ([FEEDS[0] | {"values": {"won": 2}}], "labels.0.values.won"),
        ([FEEDS[1] | {"feild": "x"}], "did you mean field"),
    ],
)
def test_wrong_feeds_are_named(tmp_path, feeds, problem):
    with pytest.raises(UsageError, match=problem):
        make_config(tmp_path, labels=feeds)
