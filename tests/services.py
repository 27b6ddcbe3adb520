"""Real outside servers on loopback."""

import base64
import hmac
import os
import signal
import socket
from contextlib import contextmanager
from email.utils import formatdate
from urllib.request import Request, urlopen

from connectors.ports import free_port
from connectors.processes import child_process
from tests.streaming import wait_until
from tests.tools import tool, valkey_server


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


@contextmanager
def valkey(folder, port, *options):
    """It keeps nothing from one run to the next."""
    command = [valkey_server(), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with child_process([*command, "--dir", folder, *options], folder / "valkey.log", 5) as process:
        wait_until(lambda: is_listening(port))
        yield process


@contextmanager
def stopped(process):
    """It keeps its connections, and answers nothing."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextmanager
def azurite(folder):
    """Azure's emulator, with a container called streamtrain. Yields the variables for it."""
    port, program, secret = free_port(), tool("azurite-blob"), b"for-development-only"
    key, endpoint = base64.b64encode(secret).decode(), f"http://127.0.0.1:{port}/account"
    command = [program.with_name("node"), program, "--inMemoryPersistence", "--disableTelemetry"]
    command += ["--skipApiVersionCheck", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    with child_process(
        command, folder / "azurite.log", 5, os.environ | {"AZURITE_ACCOUNTS": f"account:{key}"}
    ):
        wait_until(lambda: is_listening(port))
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        signed = "PUT" + "\n" * 12 + "".join(f"{name}:{value}\n" for name, value in headers.items())
        signed += "/account/account/streamtrain\nrestype:container"
        signature = base64.b64encode(hmac.digest(secret, signed.encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey account:{signature}"
        assert fetched(
            Request(f"{endpoint}/streamtrain?restype=container", None, headers, method="PUT")
        )
        yield {
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": key,
            "AZURE_STORAGE_ENDPOINT": endpoint,
        }
