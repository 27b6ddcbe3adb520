"""The demo's folder. A second run replaces the first one's files, and never anyone else's."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from connectors.errors import UsageError

CONFIG = "demo.yaml"
PAYMENTS = "payments.parquet"
ANSWERS = "answers.parquet"
REPORT = "report.html"

_MARKER = ".streamtrain-demo"
_FILES = (CONFIG, PAYMENTS, ANSWERS, REPORT, "train.log", "serve.log")
_FOLDERS = ("kafka", "state")


@contextmanager
def demo_folder(chosen: Path | None) -> Iterator[Path]:
    folder = (chosen or Path(tempfile.mkdtemp(prefix="streamtrain-demo-"))).resolve()
    if folder.is_file():
        raise UsageError(f"--dir: {folder} is a file; choose a folder")
    taken = [name for name in (*_FILES, *_FOLDERS) if (folder / name).exists()]
    if taken and not (folder / _MARKER).exists():
        raise UsageError(f"--dir: the demo would overwrite {folder / taken[0]}; choose another")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _MARKER).open("w") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"--dir: another demo is running in {folder}") from None
        for name in taken:
            if name in _FOLDERS:
                shutil.rmtree(folder / name)
            else:
                (folder / name).unlink()
        yield folder
