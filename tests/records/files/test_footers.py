import pytest

from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema

REQUESTS = Schema("binary", "time", None, ("amount", "shop"), ("shop",), is_request=True)
TIMED = "shop,time,amount\na,2026-03-01 10:00,5\nb,2026-03-01 11:00,7\n"


def rejections(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    records = RecordFile(DataFile(tmp_path / "a.csv"), REQUESTS)
    assert sum(map(len, records.tables())) + records.rejected == len(text.splitlines()) - 1
    return records.first_rejections


@pytest.mark.parametrize(
    "text",
    [
        TIMED + "Total,,12\n",
        TIMED + ",Grand total:,$12.00\n",
        TIMED + ",,12\n",
        TIMED + "Subtotal,,12\nc,2026-03-01 12:00,1\n",
        "shop,note,amount\na,x,5\nb,y,7\nTOTAL,,12\n",
    ],
)
def test_row_of_totals_gets_no_score(tmp_path, text):
    assert rejections(tmp_path, text) == ["line 4: it is a row of totals, and no record"]


@pytest.mark.parametrize(
    "text",
    [
        TIMED + "Total,2026-03-01 12:00,12\n",
        TIMED + "c,,12\n",
        "shop,amount\nTotal,5\nTotal,7\n",
        "shop,amount\na,5\n,7\n",
    ],
)
def test_shop_called_total_and_a_row_with_gaps_are_records(tmp_path, text):
    assert rejections(tmp_path, text) == []
