"""The user's cache, where Java and the jars are kept."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    chosen = os.environ.get("STREAMTRAIN_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("streamtrain")
