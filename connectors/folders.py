"""Folders that only their owner can read, since records hold card numbers."""

import os
from pathlib import Path

OWNER_ONLY = 0o700


def make_private_folder(folder: Path) -> None:
    """Makes it and any missing parent. One that is there already is the user's, and stays as is."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(OWNER_ONLY, exist_ok=True)


def keep_new_files_private() -> None:
    """For this process, and the JVMs that it starts."""
    os.umask(0o777 & ~OWNER_ONLY)
