"""Where each kind of object goes in a store. A file's name is its stem and its checksum."""

import re
import uuid

COMMIT_LOG, INGEST_LOG, VERDICT_LOG = "commits", "ingest", "verdicts"
SNAPSHOTS, SET_ASIDE = "snapshots", "damaged"
ROWS, LABELS, DEAD_LETTERS, IDS, INDEX = "landed", "labels", "dead-letters", "ids", "index"
VERSIONS, SAMPLES, MEMORY = "versions", "samples", "memory"
EVENTS, EVENT_LOG, ACTIVITY = "events", "trail", "activity"
MONITORING = "monitoring"
PROBES, STAGING = "probes", "staging"


def numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:012}.json"


def number_of(path: str) -> int | None:
    """The number in a path that `numbered` gave, or None for any other."""
    found = re.search(r"/(\d{12})\.json$", path)
    return int(found[1]) if found else None


def version_of(path: str) -> int | None:
    found = re.match(rf"{VERSIONS}/(\d+)/", path)
    return int(found[1]) if found else None


def set_aside(path: str) -> str:
    """Where a repair keeps a log entry that it could not read."""
    return f"{SET_ASIDE}/{path}"


def snapshots(log: str) -> str:
    return f"{SNAPSHOTS}/{log}"


def landed(folder: str) -> str:
    return f"{folder}/{_new_name()}"


def version(number: int, part: str) -> str:
    return f"{VERSIONS}/{number:06}/{part}-{_new_name()}"


def sample(step: int, name: str) -> str:
    return f"{SAMPLES}/{step:06}/{name}"


def registered_sample(version: int, name: str) -> str:
    return f"{SAMPLES}/registered-{version:06}/{name}-{_new_name()}"


def probe() -> str:
    return f"{PROBES}/{uuid.uuid4().hex}"


def staging() -> str:
    return f"{STAGING}/{uuid.uuid4().hex}"


def is_being_put(path: str) -> bool:
    """Of a path under STAGING. The others there are the parsed rows of a `fit`."""
    return path.count("/") == 1


def _new_name() -> str:
    """New each time, so that no retry adopts a file that is about to be swept."""
    return uuid.uuid4().hex[:12]
