"""Finds Java 17, or else fetches conda-forge's into the cache."""

import asyncio
import fcntl
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from connectors.cache import cache_dir
from connectors.errors import JavaError

# Kafka 4 needs 17 or later, and the Arrow inside Spark 3.5 fails on anything after 17.
REQUIRED_VERSION = 17


def find_java() -> Path:
    """The executable: that of JAVA_HOME or the PATH if it fits, and otherwise our own."""
    home, own = os.environ.get("JAVA_HOME"), cache_dir() / f"java-{REQUIRED_VERSION}"
    for java in (home and Path(home, "bin", "java"), shutil.which("java"), own / "bin" / "java"):
        if java and (found := _if_it_fits(java)):
            return found
    _fetch(own)
    if found := _if_it_fits(own / "bin" / "java"):
        return found
    raise JavaError(
        f"the Java in {own} won't run: delete it, or set JAVA_HOME to a Java {REQUIRED_VERSION}"
    )


def trust_options(java: Path, scratch: Path) -> list[str]:
    """A fetched Java does not know a company's own authority, so it gets the machine's list."""
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    is_fetched = java.is_relative_to(cache_dir().resolve())
    if not certificates or not (is_fetched or "SSL_CERT_FILE" in os.environ):
        return []
    # The JKS format. Its closing digest is read only with a password.
    parts = [struct.pack(">III", 0xFEEDFEED, 2, len(certificates))]
    for at, der in enumerate(certificates):
        parts += (struct.pack(">IH8sQH5sI", 2, 8, b"%08d" % at, 0, 5, b"X.509", len(der)), der)
    (path := scratch / "authorities.jks").write_bytes(b"".join(parts))
    return [f"-Djavax.net.ssl.trustStore={path}"]


def _if_it_fits(java: Path | str) -> Path | None:
    """Gives the one in its own home, since this may be a version manager's stand-in."""
    command = [java, "-XshowSettings:properties", "-version"]
    try:
        said = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    except OSError:
        return None
    settings = dict(re.findall(r"^ +(java\.[\w.]+) = (.*)$", said, re.MULTILINE))
    is_fit = settings.get("java.specification.version") == str(REQUIRED_VERSION)
    return Path(settings["java.home"], "bin", "java") if is_fit else None


def _fetch(link: Path) -> None:
    """`link` appears last, so a fetch that is cut off is never taken for a whole one."""
    prefix = link.with_name(f"{link.name}-packages")
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
        with link.with_suffix(".lock").open("w") as lock, ThreadPoolExecutor(1) as thread:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if link.exists():
                return
            print(f"Fetching Java {REQUIRED_VERSION} into {link.parent}", file=sys.stderr)
            # On a thread, since a notebook's own event loop is already running on this one.
            thread.submit(asyncio.run, _install(prefix)).result()
            link.unlink(missing_ok=True)
            link.symlink_to(Path(prefix.name, "lib", "jvm"))
    except Exception as error:  # noqa: BLE001  (rattler's errors share no root)
        # Its message would repeat any password in the channel's address.
        cause = error.strerror if isinstance(error, OSError) else type(error).__name__
        raise JavaError(
            f"there is no Java {REQUIRED_VERSION}, and fetching it failed ({cause}): unpack any "
            f"OpenJDK {REQUIRED_VERSION} so that {link}/bin/java exists, point JAVA_HOME at one, "
            "or set STREAMTRAIN_CONDA_CHANNEL to a mirror of conda-forge"
        ) from None


async def _install(prefix: Path) -> None:
    """rattler checks each package against the channel's SHA-256."""
    import rattler

    downloads = prefix.with_name("downloads")
    records = await rattler.solve(
        [os.environ.get("STREAMTRAIN_CONDA_CHANNEL") or "conda-forge"],
        [f"openjdk {REQUIRED_VERSION}.*"],
        gateway=rattler.Gateway(downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, downloads, show_progress=True)
    shutil.rmtree(downloads)
