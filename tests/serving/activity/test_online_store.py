"""A real Valkey that is down, silent, emptied, full or locked."""

import math
import socket
from contextlib import closing

import pytest
import trustme
from structlog.testing import capture_logs

from connectors.ports import free_port
from connectors.valkey import ValkeyError
from streamtrain.errors import ConfigError
from streamtrain.features.aggregates import online_store
from streamtrain.features.aggregates.online_store import online_access
from streamtrain.serving.activity import online_states
from tests.features.story import asking, story, story_rig, tell
from tests.payments import make_config
from tests.servers import serving
from tests.services import stopped, valkey
from tests.serving.activity.test_checkpoints import check_columns, fill

LACKED = ["activity.account", "activity.shop"]


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(online_states, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(online_states, "_REST_SECONDS", 0)
    return free_port()


def online_rig(folder, port, scheme="valkey", **settings):
    online = {"online_store": f"{scheme}://127.0.0.1:{port}", "online_store_timeout": "500ms"}
    return story_rig(folder, range(3), serving=online | settings)


def command(rig, *words):
    with closing(online_access(rig.config.serving).client(5)) as client:
        return client.execute_command(*words)


def check_it_lacks_only_the_history(client, whole):
    client.follower.poll()
    status, answer = client.post("/predict", asking(2.9))
    assert (status, answer["lacked"]) == (200, LACKED)
    columns = client.columns(asking(2.9))
    for name in ("shop.count_10m", "shop.seconds_since_last", "account.failures_10m"):
        assert columns[f"activity.{name}"] == pytest.approx(whole[f"activity.{name}"], abs=0.05)
    for name in ("count_30d", "seconds_since_first", "declines_2h", "amount_over_usual"):
        assert math.isnan(columns[f"activity.shop.{name}"])
    assert client.metric("online_store_readable") == 0
    assert client.metric("lacking_rows_total") > 0


def test_outages_cost_only_the_history_and_say_so_and_it_is_filled_again(tmp_path, port):
    rig = online_rig(tmp_path, port)
    with valkey(tmp_path, port) as process:
        fill(rig)
        with serving(rig.config) as client:
            whole = client.columns(asking(2.9))
            with stopped(process):
                check_it_lacks_only_the_history(client, whole)
            check_columns(rig, client, 2.9)

            command(rig, "FLUSHALL")
            check_it_lacks_only_the_history(client, whole)
            fill(rig)
            check_columns(rig, client, 2.9)

            process.kill()
            process.wait()
            check_it_lacks_only_the_history(client, whole)
            tensors = [
                {"name": name, "shape": [1], "datatype": "BYTES", "data": [str(value)]}
                for name, value in asking(2.9).items()
            ]
            answer = client.post("/v2/models/payments/infer", {"inputs": tensors})[1]
            assert answer["parameters"] == {"lacked": ",".join(LACKED)}
            # Meanwhile it cannot tell which of these payments' pairs have met before.
            tell(rig, story([3]))
            client.follower.poll()
            with valkey(tmp_path, port):
                fill(rig)
                check_columns(rig, client, 3.9)
                assert client.metric("online_store_readable") == 1


def test_after_a_timeout_requests_do_not_wait_for_it_again(tmp_path, port, monkeypatch):
    rig = online_rig(tmp_path, port)
    with valkey(tmp_path, port) as process:
        fill(rig)
        with serving(rig.config) as client, stopped(process):
            monkeypatch.setattr(online_states, "_REST_SECONDS", 600)
            assert client.post("/predict", asking(2.9))[1]["lacked"] == LACKED
            ports, connect = [], socket.socket.connect
            monkeypatch.setattr(
                socket.socket, "connect", lambda own, to: ports.append(to[1]) or connect(own, to)
            )
            assert all(client.post("/predict", asking(2.9))[1]["lacked"] for _ in range(20))
            assert len(ports) == 20
            assert port not in ports


def test_server_keeps_its_checkpoint_until_the_next_is_filled_and_the_old_expires(tmp_path, port):
    rig = online_rig(tmp_path, port)
    with valkey(tmp_path, port):
        fill(rig)
        with serving(rig.config) as client:
            before = client.columns(asking(2.9))
            tell(rig, story([3]))
            client.follower.poll()
            assert client.columns(asking(2.9)) == pytest.approx(before, nan_ok=True)
            fill(rig)
            check_columns(rig, client, 3.9)
        listed = {f.path for f in rig.logs.ingest.state.catalog.activity.checkpoint.files()}
        names = [name.decode() for name in command(rig, "KEYS", "*.ids")]
        assert len(names) > len(listed)
        for name in names:
            lives = command(rig, "TTL", name)
            is_listed = name.rpartition(":")[2] in listed
            assert lives == -1 if is_listed else 0 < lives <= online_store.KEPT_SECONDS


def test_tls_and_a_password_work_and_faults_name_their_cause(tmp_path, port):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "own.pem"
    )
    secure = ["--tls-port", str(tls := free_port()), "--tls-cert-file", own, "--tls-key-file", own]
    secure += ["--tls-auth-clients", "no", "--requirepass", "right-password"]
    login = {"online_store_password": "right-password", "online_store_ca_file": "ca.pem"}
    rig = online_rig(tmp_path, tls, "valkeys", **login)
    with valkey(tmp_path, port, *secure):
        command(rig, "CONFIG", "SET", "maxmemory", "1")
        with pytest.raises(ValkeyError, match="is full: raise its maxmemory"):
            fill(rig)
        command(rig, "CONFIG", "SET", "maxmemory", "0")
        fill(rig)
        with serving(rig.config) as client:
            check_columns(rig, client, 2.9)
        for changes, cause in (
            ({"online_store_password": "wrong-password"}, "refused the sign-in"),
            (login | {"online_store_ca_file": None}, "cannot be reached"),
        ):
            rig.restart(serving=changes)
            with capture_logs() as logs, serving(rig.config) as client:
                assert client.post("/predict", asking(2.9))[1]["lacked"] == LACKED
            assert cause in str(logs)
            assert "-password" not in str(logs)


@pytest.mark.parametrize("url", ["redis://:hunter2@host", "host:6379", "valkey://host:99999"])
def test_address_with_a_mistake_is_refused_without_being_shown(tmp_path, url):
    with pytest.raises(ConfigError, match="write valkey://host:6379") as refusal:
        make_config(tmp_path, serving={"online_store": url})
    assert "hunter2" not in str(refusal.value)
