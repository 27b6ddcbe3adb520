import pandas as pd
import pytest

from connectors.errors import DataFileError, UsageError
from tests.scaffold.samples import inferred, raw


def written(tmp_path, change, separator=","):
    table = pd.DataFrame(raw(600)).astype(str)
    change(table)
    table.to_csv(tmp_path / "rows.csv", index=False, sep=separator)
    return tmp_path / "rows.csv"


def test_config_that_would_reject_many_rows_is_not_printed(tmp_path):
    def without_times(table):
        table.loc[::2, "time"] = ""

    with pytest.raises(UsageError, match=r"would reject 300 of the first 600(.|\n)*time: missing"):
        inferred(written(tmp_path, without_times), label_delay="1d")


def test_a_few_rejected_rows_get_a_note(tmp_path):
    def with_a_slip(table):
        table.loc[7, "amount"] = "12.5O"

    _, done = inferred(written(tmp_path, with_a_slip), label_delay="1d")
    assert 'line 9: amount: "12.5O" is not a number' in done.notes[-1]


def test_only_commas_in_a_column_of_numbers_are_asked_about(tmp_path):
    def in_a_text(table):
        table["invoice"] = [f"AB{n:04X}-01" for n in table.index]
        table.loc[200, "invoice"] = "3,125E+00"

    def in_a_number(table):
        table.loc[200, "amount"] = "3,125"

    assert inferred(written(tmp_path, in_a_text, ";"), label_delay="1d")[0].schema.amount
    with pytest.raises(DataFileError, match=r"line 202: amount .* --decimal-comma"):
        inferred(written(tmp_path, in_a_number, ";"), label_delay="1d")
