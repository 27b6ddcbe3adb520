"""Real outside servers on loopback."""

import os
import socket
from contextlib import contextmanager
from urllib.request import urlopen

from connectors.processes import child_process
from tests.streaming import wait_until
from tests.tools import tool


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetched(url, **options):
    """None until it answers with success."""
    try:
        with urlopen(url, timeout=10, **options) as reply:
            return reply.read().decode() or "empty"
    except OSError as error:
        getattr(error, "close", lambda: None)()
        return None


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "streamtrain",
        "AWS_SECRET_ACCESS_KEY": "for-development-only",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def minio(folder, port):
    """With one bucket, called streamtrain."""
    (folder / "data" / "streamtrain").mkdir(parents=True, exist_ok=True)
    keys = s3_environment(port)
    environment = os.environ | {
        "MINIO_ROOT_USER": keys["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": keys["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [tool("minio"), "server", folder / "data", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", folder / "certs"]
    with child_process(command, folder / "minio.log", 5, environment) as process:
        wait_until(lambda: fetched(f"http://127.0.0.1:{port}/minio/health/cluster"))
        yield process
