import os
import socket
from functools import partial

import pytest

from connectors.ports import free_port
from connectors.processes import child_process
from streamtrain import load_model, read_history
from streamtrain.registry import operations
from streamtrain.registry.mlflow_mirror import MlflowMirror
from streamtrain.store.backends import open_store
from tests.foreign import frame
from tests.payments import LENIENT, make_config, payments
from tests.services import fetched
from tests.streaming import commits, send, train, training, wait_until
from tests.tools import tool


def test_promoted_versions_reach_mlflow_once_and_an_outage_delays_no_step(
    tmp_path, kafka, spark, monkeypatch
):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    url = f"http://127.0.0.1:{(port := free_port())}"
    config = make_config(tmp_path, kafka=kafka, mlflow={"tracking_uri": url}, gate=LENIENT)
    send(config, payments(range(4)))
    # It takes connections and never answers.
    with socket.create_server(("127.0.0.1", port)), training(config, spark) as running:
        wait_until(lambda: len(commits(config)) == 3, running)

    command = [
        tool("mlflow"),
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/db",
        "--artifacts-destination",
        tmp_path / "files",
    ]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with child_process(command, tmp_path / "mlflow.log", 5, environment):
        wait_until(lambda: fetched(f"{url}/health"))
        train(config, spark)
        operations.act(open_store(config.store), partial(operations.rollback, None, False), "")
        (mirror := MlflowMirror(config)).catch_up()

        client = mirror._client
        assert len(client.search_model_versions("name = 'payments'")) == 3
        live = client.get_model_version_by_alias("payments", "live")
        summary = read_history(config)[1]
        assert (live.tags["streamtrain.version"], live.description) == ("2", summary["reason"])
        assert client.get_run(live.run_id).data.metrics["auc"] == pytest.approx(summary["auc"])
        from mlflow.artifacts import download_artifacts

        folder = download_artifacts(live.source, dst_path=tmp_path, tracking_uri=url)
    from mlflow.xgboost import load_model as load_flavour

    records = payments([9], 50)
    assert load_flavour(folder).inplace_predict(frame(records)) == pytest.approx(
        load_model(config).score(records), abs=1e-6
    )
