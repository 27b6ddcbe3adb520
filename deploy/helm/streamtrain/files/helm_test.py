"""`helm test`: the store and Kafka answer, and so does a server once a version is live."""

import json
import os
import subprocess
import sys
import time
from urllib.request import urlopen

PATIENCE_SECONDS = 120


def problem() -> str | None:
    command = ["streamtrain", "status", "-c", "/etc/streamtrain/config.yaml", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip()
    status = json.loads(done.stdout)
    if status["lag"] is None:
        return "Kafka does not answer, or lacks one of the config's topics"
    if not (status["live_version"] or sum(status["records"].values()) or status["lag"] == 0):
        return "Kafka has records, and the trainer has landed none: see its log"
    if status["live_version"] is None:
        print(f"No version is live yet. The trainer waits for {status['waiting_for']}.")
        return None
    try:
        urlopen(f"{os.environ['SERVER']}/v2/health/ready", timeout=10).close()
    except OSError as error:
        return f"version {status['live_version']} is live, and no server is ready: {error}"
    print(f"Version {status['live_version']} is live, and a server is ready.")
    return None


# A network policy may take a moment to let a new pod through.
deadline = time.monotonic() + PATIENCE_SECONDS
while (said := problem()) and time.monotonic() < deadline:
    time.sleep(3)
sys.exit(said)
