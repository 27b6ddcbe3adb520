import pyarrow as pa
import pytest

from streamtrain.errors import DamageError, Fenced, NewerFormat
from streamtrain.records.schema import Schema
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import Paused, Resumed
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.commits.log import CommitLog

STARTED = TrainerStarted(Schema("binary", "t", "y", ("x",)), window_size=1)


def test_only_one_writer_gets_an_entrys_number(tmp_path):
    first, second = CommitLog(open_store(tmp_path)), CommitLog(open_store(tmp_path))
    assert first.try_append(STARTED)
    assert not second.try_append(STARTED)
    second.refresh()
    assert second.try_append(STARTED)
    with pytest.raises(Fenced):
        first.append_as(1, STARTED)


def test_trainer_learns_that_an_operator_got_in_first(tmp_path):
    trainer, operator = CommitLog(open_store(tmp_path)), CommitLog(open_store(tmp_path))
    trainer.try_append(STARTED)
    operator.refresh()
    operator.try_append(Paused())
    assert not trainer.append_as(1, Resumed())
    assert trainer.state.versions.promotion == "paused"


def test_reading_creates_no_store(tmp_path):
    assert CommitLog(open_store(tmp_path / "new")).refresh().live is None
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("content", "error", "remedy"),
    [(b'{"format": 99}', NewerFormat, "upgrade"), (b'{"form', DamageError, "restore")],
)
def test_unreadable_entry_is_refused(tmp_path, content, error, remedy):
    open_store(tmp_path).create("commits/000000000001.json", content)
    with pytest.raises(error, match=remedy):
        CommitLog(open_store(tmp_path)).refresh()


def test_table_of_a_later_release_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("streamtrain.store.parquet.FORMAT", 99)
    file = open_store(tmp_path).write_table("rows", pa.table({"x": [1]}))
    with pytest.raises(NewerFormat):
        open_store(tmp_path).read_table(file)
