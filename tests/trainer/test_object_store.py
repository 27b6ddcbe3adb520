from connectors.ports import free_port
from streamtrain.store.backends import open_store
from tests.commands import streamtrain
from tests.payments import make_config, payments
from tests.servers import serving
from tests.services import minio, s3_environment
from tests.streaming import booster_checksums, commits, send, train


def test_store_on_s3_is_trained_operated_and_served(tmp_path, kafka, spark, monkeypatch):
    port = free_port()
    for name, value in s3_environment(port).items():
        monkeypatch.setenv(name, value)
    local = make_config(tmp_path / "local", kafka=kafka)
    settings = {"kafka": kafka, "store": "s3://streamtrain/fraud/", "checkpoint_dir": "./scratch"}
    config, path = make_config(tmp_path, **settings), tmp_path / "config.yaml"
    send(config, payments(range(4)))
    train(local, spark)

    with minio(tmp_path, port):
        said = streamtrain("train", "-c", path, "--once").stderr
        assert booster_checksums(config) == booster_checksums(local)
        assert not open_store(config.store).create("commits/000000000001.json", b"")
        streamtrain("rollback", "-c", path)
        live = [commit.version.number for commit in commits(config) if commit.version.promoted][-2]
        with serving(config) as client:
            assert client.post("/predict", {"amount": 5})[1]["version"] == live
    assert "for-development" not in said
