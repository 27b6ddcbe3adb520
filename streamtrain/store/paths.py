"""Where each kind of object goes in a store. A file's name is its stem and its checksum."""

import uuid

COMMIT_LOG, INGEST_LOG = "commits", "ingest"
LANDED_FOLDERS = ROWS, LABELS, DEAD_LETTERS = ("landed", "labels", "dead-letters")
STEP_FOLDERS = VERSIONS, SAMPLES = ("versions", "samples")
SCRATCH_FOLDERS = PROBES, STAGING = ("probes", "staging")


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:012}.json"


def snapshots(log: str) -> str:
    return f"snapshots/{log}"


def landed(folder: str) -> str:
    """A new stem each time, so that no retry adopts a file that is about to be swept."""
    return f"{folder}/{uuid.uuid4().hex[:12]}"


def version(number: int, part: str) -> str:
    return f"{VERSIONS}/{number:06}/{part}"


def sample(step: int, name: str) -> str:
    return f"{SAMPLES}/{step:06}/{name}"


def registered_sample(version: int, name: str) -> str:
    return f"{SAMPLES}/registered-{version:06}/{name}"


def probe() -> str:
    return f"{PROBES}/{uuid.uuid4().hex}"


def staging() -> str:
    return f"{STAGING}/{uuid.uuid4().hex}"
