"""A real Spark standalone cluster on loopback: a master and two workers."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

from connectors.java import find_java
from connectors.ports import free_port
from connectors.processes import child_process


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def standalone_cluster(folder: Path) -> Iterator[tuple[str, list[subprocess.Popen]]]:
    """Yields the master's URL and the workers' processes."""
    port = free_port()
    home = Path(pyspark.__file__).parent
    url = f"spark://127.0.0.1:{port}"
    environment = os.environ | {
        "JAVA_HOME": str(find_java().parents[1]),
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1",
        "SPARK_SCALA_VERSION": "2.12",
    }

    def start(kind, name, *arguments):
        command = [
            home / "bin" / "spark-class",
            f"org.apache.spark.deploy.{kind}",
            "--host",
            "127.0.0.1",
        ]
        command += ["--webui-port", str(free_port()), *arguments]
        return stack.enter_context(child_process(command, folder / f"{name}.log", 5, environment))

    with ExitStack() as stack:
        master = start("master.Master", "master", "--port", str(port))
        while master.poll() is None and not _is_listening(port):
            time.sleep(0.1)
        workers = [
            start("worker.Worker", n, "--cores", "2", "--work-dir", folder / n, url) for n in "ab"
        ]
        yield url, workers
