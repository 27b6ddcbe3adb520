"""Run by test_pods.py in a network namespace of its own, where the pods' own ports are free."""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlencode

import yaml

from connectors.kafka.broker import embedded_broker
from connectors.processes import child_process
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.registry import operations
from streamtrain.store.backends import open_store
from streamtrain.store.commits.actions import RulesApplied
from streamtrain.store.commits.log import CommitLog
from tests.deploy.manifests import K8S, MONITORING, pod_of, render, run_container
from tests.payments import make_config
from tests.services import fetched, valkey
from tests.streaming import wait_until
from tests.tools import tool

ADDRESSES = {
    f"{name}:{port}": f"127.0.0.1:{port}" for name, port in {"kafka": 9092, "server": 8080}.items()
}
# Windows of a minute would keep the test waiting for five.
HURRY = {
    "STREAMTRAIN_WINDOW__SIZE": "3s",
    "STREAMTRAIN_WINDOW__LABEL_DELAY": "1s",
    "STREAMTRAIN_TRAINING__PARAMS": "{num_round: 10}",
}
ONLINE = {"STREAMTRAIN_SERVING__ONLINE_STORE": "valkey://127.0.0.1:6379"}
# By its name here: the workload, and what it is given beside its manifest.
PODS = {
    "server": ("server", {}),
    "online-server": ("server", ONLINE | {"STREAMTRAIN_SERVING__PORT": "8081"}),
    "trainer": ("trainer", ONLINE),
    "traffic": ("traffic", {}),
}
_SET_FLAGS, _UP = 0x8914, 1


def samples(expression):
    query = expression.replace("$model", "payments").replace("$__rate_interval", "1m")
    query = query.replace("$namespace", "streamtrain")
    query = query.replace("$job", ".+").replace("$instance", ".+")
    query = query.replace("offset 1m", "offset 5s")  # shortened as the windows are
    answer = fetched(f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}")
    return (
        [found for found in json.loads(answer)["data"]["result"] if found["value"][1] != "NaN"]
        if answer
        else []
    )


def prometheus(folder):
    rules = yaml.safe_load((MONITORING / "rules.yaml").read_text())["spec"]
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    scrape = {
        "job_name": "pods",
        "static_configs": [
            {
                "targets": [f"127.0.0.1:{port}" for port in (8080, 8081, 9108)],
                "labels": {"namespace": "streamtrain"},
            }
        ],
    }
    settings = {
        "global": {"scrape_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [scrape],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    flags = {
        "config.file": folder / "prometheus.yaml",
        "storage.tsdb.path": folder / "tsdb",
        "web.listen-address": "127.0.0.1:9090",
    }
    return child_process(
        [tool("prometheus"), *(f"--{k}={v}" for k, v in flags.items())],
        folder / "prometheus.log",
        5,
    )


def test_dev_overlay(tmp_path):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    objects = render(K8S / "overlays" / "dev")
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [
        target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())
    ]
    queries += [annotation["expr"] for annotation in dashboard["annotations"]["list"]]
    queries += set(re.findall(r"streamtrain_\w+", (MONITORING / "rules.yaml").read_text()))

    with ExitStack() as stack:
        stack.enter_context(embedded_broker(tmp_path / "kafka", 9092))
        stack.enter_context(valkey(tmp_path, 6379))
        stack.enter_context(prometheus(tmp_path))
        (volume := tmp_path / "store").mkdir()
        store, pods = open_store(volume), {}
        for name, (workload, variables) in PODS.items():
            programs = os.environ.get("SERVER_PROGRAMS") if workload == "server" else None
            given = (pod_of(objects, workload), tmp_path / name, programs, ADDRESSES, volume)
            started = run_container(objects, *given, **HURRY, **variables)
            pods[name] = stack.enter_context(started)

        def is_done():
            for name, process in pods.items():
                assert process.poll() is None, (tmp_path / name / "log").read_text()
            if (
                state := CommitLog(store).refresh()
            ).versions.count > 2 and not state.versions.shadow:
                large = WrittenRule("large", "amount > 100", "review")
                rules = checked_rules([large], make_config(tmp_path / "operator"))
                operations.act(store, lambda _: RulesApplied(rules), "")
                operations.act(store, partial(operations.shadow, 1), "")
            while queries and samples(queries[-1]):
                queries.pop()
            return not queries

        try:
            wait_until(is_done)
        finally:
            print("Without data:", [query for query in queries if not samples(query)])
        for name in ("server", "trainer"):
            [container] = pod_of(objects, name)["containers"]
            [port] = container["ports"]
            url = f"http://127.0.0.1:{port['containerPort']}"
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert container[probe]["httpGet"]["port"] == port["name"]
                assert fetched(url + container[probe]["httpGet"]["path"])
            metrics = fetched(f"{url}/metrics").encode()
            subprocess.run([tool("promtool"), "check", "metrics"], input=metrics, check=True)
        assert "version" in fetched("http://127.0.0.1:8080/predict", data=b'{"amount": 5}')
        for query in (
            "streamtrain_kafka_behind_seconds < 10",
            "streamtrain_online_store_filled > 0",
        ):
            wait_until(partial(samples, query))
        wait_until(partial(samples, "streamtrain_decisions_written_total > 0"))

    assert [process.returncode for process in pods.values()] == [0] * len(PODS)
    lines = [json.loads(line) for line in (tmp_path / "trainer" / "log").read_text().splitlines()]
    assert any(line.get("window") and line.get("version") == 2 for line in lines)
