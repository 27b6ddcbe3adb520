"""Finds Java 17. Standard library only, because make runs it before anything is installed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from connectors.errors import JavaError

# Kafka 4 needs 17 or later, and the Arrow inside Spark 3.5 fails on anything after 17.
REQUIRED_VERSION = 17
_REMEDY = (
    "install Java 17 (apt-get install openjdk-17-jre-headless, or brew install openjdk@17) "
    "and point JAVA_HOME at it"
)


def find_java() -> Path:
    """The executable that Spark would pick: the one in JAVA_HOME, or else on the PATH."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    if java is None:
        place = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise JavaError(f"there is no Java {place}: {_REMEDY}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version is None:
        raise JavaError(f"{java} does not run: {_REMEDY}")
    if int(version[1]) != REQUIRED_VERSION:
        raise JavaError(f"{java} is Java {version[1]}: {_REMEDY}")
    return Path(java)


if __name__ == "__main__":
    try:
        find_java()
    except JavaError as error:
        sys.exit(f"error: {error}")
