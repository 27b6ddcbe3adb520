"""Starts the broker, the trainer and the server as a user would, and ends them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from connectors.errors import StreamtrainError
from connectors.kafka.admin import ensure_topics
from connectors.kafka.broker import embedded_broker
from connectors.ports import LOOPBACK, free_port
from connectors.processes import child_process
from streamtrain.config.loading import is_override, load_config
from streamtrain.config.settings import Config
from streamtrain.demo.folder import CONFIG
from streamtrain.demo.simulator import ANSWERS, DECLINES, ENTITIES, SCHEMA

WARMUP_WINDOWS = 3
LABEL_DELAY_WINDOWS = 1

_GRACE_SECONDS = 8
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Services:
    config: Config
    processes: dict[Path, subprocess.Popen[bytes]]
    """Each process, by its log file."""

    def wait_until(self, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_done():
            for log_file, process in self.processes.items():
                if process.poll() is not None:
                    raise StreamtrainError(f"a process of the demo exited: see {log_file}")
            if time.monotonic() > deadline:
                logs = ", ".join(map(str, self.processes))
                raise StreamtrainError(f"nothing happened for {_PATIENCE_SECONDS} s: see {logs}")
            time.sleep(0.05)


@contextmanager
def running_services(folder: Path) -> Iterator[Services]:
    with ExitStack() as stack:
        broker = stack.enter_context(embedded_broker(folder / "kafka", free_port()))
        config = _write_config(folder / CONFIG, broker.address)
        ensure_topics(config.require_kafka().access(), config.topics)
        # Overrides meant for the user's own config would send the demo's models to their store.
        env = {name: value for name, value in os.environ.items() if not is_override(name)}
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamtrain-"))
        env |= {"TMPDIR": scratch, "SPARK_LOCAL_DIRS": scratch}
        processes = {broker.log_file: broker.process}
        for name in ("train", "serve"):
            # -P keeps a `connectors` folder in the working directory from hiding ours.
            command = [sys.executable, "-P", "-m", "streamtrain", name, "-c", str(folder / CONFIG)]
            log_file = folder / f"{name}.log"
            child = child_process(command, log_file, _GRACE_SECONDS, env)
            processes[log_file] = stack.enter_context(child)
        yield Services(config, processes)


def _write_config(path: Path, broker: str) -> Config:
    settings = {
        "name": "payments",
        "store": "./state",
        "kafka": {
            "bootstrap_servers": broker,
            "topic": "payments",
            "label_topic": "chargebacks",
            "batch_interval": "250ms",
        },
        "schema": SCHEMA | ENTITIES | {"label_time": "reported_at"},
        "streams": [ANSWERS],
        "window": {
            "size": "1h",
            "label_delay": f"{LABEL_DELAY_WINDOWS}h",
            "label_horizon": "12h",
            "unlabelled": "negative",
            "warmup": WARMUP_WINDOWS,
        },
        # Shorter than the default, for a short burst, but above a busy machine's delay.
        "activity": {"lag": "3s", "aggregates": [DECLINES]},
        "serving": {"host": LOOPBACK, "port": free_port()},
        "metrics": {"host": LOOPBACK, "port": free_port()},
    }
    path.write_text(yaml.safe_dump(settings, sort_keys=False, default_flow_style=None), "utf-8")
    return load_config(path, environ={})
