import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
import pytest
import typer
import xgboost
from msgspec.structs import replace

from connectors.ports import free_port
from streamtrain.cli.main import app
from streamtrain.cli.status_rows import status_rows
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.payments import PER_HOUR, make_config, payments, write_config


def test_shuffled_file_goes_from_produce_to_an_exported_model(tmp_path, config_path):
    rows = payments(range(3))[::-1]
    rows[5]["time"] = "yesterday"
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), tmp_path / "rows.csv")

    produced = streamtrain("produce", tmp_path / "rows.csv", "-c", config_path).stdout
    assert "Sent 1,800 records" in produced
    assert 'line 7: time: "yesterday"' in produced
    assert streamtrain_json("status", "-c", config_path)["lag"] == 3 * PER_HOUR
    assert streamtrain("train", "-c", config_path, "--once").stdout == ""
    assert "UninterruptibleThread" not in (tmp_path / "state/checkpoints/spark.log").read_text()

    status = streamtrain_json("status", "-c", config_path)
    assert (status["live_version"], status["lag"], status["records"]["dead_letter"]) == (2, 0, 1)
    first, second = streamtrain_json("history", "-c", config_path)
    assert (first["parent"], first["window_start"]) == (None, "2025-03-01T00:00:00Z")
    assert (second["parent"], second["rounds"], second["kept_rounds"]) == (1, 11, 8)
    assert second["reason"] in streamtrain("history", "-c", config_path).stdout
    streamtrain("export", "-c", config_path, "--out", tmp_path / "model.ubj")
    assert xgboost.Booster(model_file=tmp_path / "model.ubj").num_boosted_rounds() == 11


def test_new_store_without_a_broker_still_answers(tmp_path):
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "t"}
    path = write_config(tmp_path, kafka=kafka)
    status = streamtrain_json("status", "-c", path)
    assert (status["live_version"], status["lag"], status["records"]["landed"]) == (None, None, 0)
    assert streamtrain_json("history", "-c", path) == []
    refused = streamtrain("export", "-c", path, "--out", tmp_path / "m.ubj", exit_code=1)
    assert "no version yet" in refused.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": {"size": "soon"}}, "window.size"),
        (
            {
                "task": "multiclass",
                "schema": {"classes": [0, 1, 2]},
                "training": {"engine": "xgboost4j"},
            },
            "choose local or pyspark",
        ),
    ],
)
def test_wrong_config_exits_2_before_spark_starts(tmp_path, kafka, changes, message):
    refused = streamtrain(
        "train", "-c", write_config(tmp_path, kafka=kafka, **changes), exit_code=2
    )
    assert message in refused.stderr
    assert not (tmp_path / "state").exists()


def test_status_shows_every_count_and_that_promotion_is_manual(tmp_path):
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "t"}
    config = make_config(tmp_path, kafka=kafka, gate={"promotion": "manual"})
    status = read_status(config)
    counts = {kind: 700 + at for at, kind in enumerate(status.records)}
    rows = dict(status_rows(replace(status, records=counts), config))
    assert [kind for kind, count in counts.items() if str(count) not in str(rows)] == []
    assert rows["promotion"].startswith("manual")


def test_every_option_and_argument_has_help():
    commands = typer.main.get_command(app).commands
    options = ((name, option) for name, own in commands.items() for option in own.params)
    assert [f"{name} {option.name}" for name, option in options if not option.help] == []


def test_help_and_the_server_load_no_spark():
    program = (
        "import sys, streamtrain.cli.main, streamtrain.serving.server;"
        "print({'pyspark', 'kafka'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
