"""A real one-node Apache Kafka in KRaft mode, on loopback, started from its jars."""

import base64
import fcntl
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import BrokerError
from connectors.folders import make_private_folder
from connectors.jars import ensure_jars
from connectors.java import find_java
from connectors.kafka.access import KafkaAccess
from connectors.kafka.admin import Cluster
from connectors.ports import LOOPBACK, free_port, listen
from connectors.processes import child_process

_START_TIMEOUT_SECONDS = 120  # about 10 s when idle, but many times that on busy cores
_STOP_GRACE_SECONDS = 20
_LISTS = ("listeners", "advertised.listeners")


@dataclass(frozen=True)
class Broker:
    address: str
    log_file: Path
    process: subprocess.Popen[bytes]

    def raise_if_dead(self) -> None:
        if self.process.poll() is not None:
            raise BrokerError(f"the broker exited: its reason is in {self.log_file}")


@contextmanager
def embedded_broker(
    folder: Path, port: int, settings: Mapping[str, str] | None = None
) -> Iterator[Broker]:
    """Yields once the broker answers. Topics in `folder` survive from one run to the next.

    `settings` are the broker's own. Listeners among them are added to ours.
    """
    java: list[str | Path] = [find_java(), "-Xmx512m", "-XX:TieredStopAtLevel=1"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    java += ["-cp", os.pathsep.join(map(str, ensure_jars("broker")))]
    listen(LOOPBACK, port, "--port").close()
    make_private_folder(folder)
    properties, log_file = folder / "server.properties", folder / "broker.log"
    with _sole_use_of(folder):
        properties.write_text(_properties(folder / "data", port, settings or {}), "ascii")
        if not (folder / "data" / "meta.properties").exists():
            _format_storage(java, properties, log_file)
        command = [*java, "kafka.Kafka", properties]
        with child_process(command, log_file, _STOP_GRACE_SECONDS) as process:
            broker = Broker(f"{LOOPBACK}:{port}", log_file, process)
            _await_ready(broker, port)
            yield broker


@contextmanager
def _sole_use_of(folder: Path) -> Iterator[None]:
    with (folder / "broker.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BrokerError(f"another broker is using {folder}: change --dir") from None
        yield


def _properties(data_dir: Path, port: int, given: Mapping[str, str]) -> str:
    controller = f"{LOOPBACK}:{free_port()}"
    # Java reads this file as Latin-1 with escapes, so the path is escaped whole.
    utf16 = str(data_dir.absolute()).encode("utf-16-be")
    escaped_dir = "".join(f"\\u{utf16[at : at + 2].hex()}" for at in range(0, len(utf16), 2))
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{LOOPBACK}:{port}",
        "log.dirs": escaped_dir,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    for key, value in given.items():
        settings[key] = f"{settings[key]},{value}" if key in _LISTS else value
    return "".join(f"{key}={value}\n" for key, value in settings.items())


def _format_storage(java: list[str | Path], properties: Path, log_file: Path) -> None:
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    command = [*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
    with child_process([*command, "--config", properties], log_file, grace_seconds=0) as tool:
        if tool.wait():
            raise BrokerError(f"Kafka could not prepare its folder: the reason is in {log_file}")


def _await_ready(broker: Broker, port: int) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        broker.raise_if_dead()
        with suppress(OSError, BrokerError):
            socket.create_connection((LOOPBACK, port), timeout=1).close()
            with Cluster(KafkaAccess(broker.address), timeout_seconds=2):
                return
        time.sleep(0.2)
    raise BrokerError(
        f"the broker did not answer within {_START_TIMEOUT_SECONDS} s: see {broker.log_file}"
    )
