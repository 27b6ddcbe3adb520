import pytest

from connectors.errors import UsageError
from streamtrain.records.entities import Entity
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.key_lists import read_keys

CARD = Entity("card", ("card_id",))


def keys_in(tmp_path, text, entity=CARD):
    (path := tmp_path / "keys.csv").write_text(text)
    return list(read_keys(DataFile(path), entity))


@pytest.mark.parametrize(
    "text",
    [
        "007\nb 2\n",
        '```\ncard\n"007",\nb 2\n```\n',
        "Stolen cards\nExported: today\n\nCard ID\n007\nb 2\n",
        'sep=;\nwhy;card_id\n"lost; found";007\n;b 2\n',
    ],
)
def test_titles_and_other_columns_are_no_keys(tmp_path, text):
    assert keys_in(tmp_path, text) == [["007"], ["b 2"]]


def test_fields_of_a_key_are_taken_by_their_names(tmp_path):
    till = Entity("till", ("shop", "number"))
    assert keys_in(tmp_path, 'number,shop\n7,"Fish, chips"\n', till) == [["Fish, chips", "7"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a\n4.11111E+15\n", "line 2: a spreadsheet has rounded"),
        ("a\nb,stolen\n", "line 2: write just card_id"),
        ("card_id,why\na,lost,or stolen\n", "line 2: write just card_id"),
        ("a\0\n", "line 1: .* control character"),
    ],
)
def test_line_that_would_list_the_wrong_key_is_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        keys_in(tmp_path, text)


@pytest.mark.parametrize("name", ["keys", "keys.lst"])
def test_list_of_keys_may_have_any_name(tmp_path, name):
    (tmp_path / name).write_text("a\nb\n")
    assert list(read_keys(DataFile(tmp_path / name), CARD)) == [["a"], ["b"]]


def test_records_without_the_key_are_refused(tmp_path):
    (tmp_path / "keys.jsonl").write_text('{"card_id": 7}\n{"other": 8}\n')
    with pytest.raises(UsageError, match="row 2: it has no card_id"):
        list(read_keys(DataFile(tmp_path / "keys.jsonl"), CARD))
