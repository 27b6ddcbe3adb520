"""Fetches the real servers and tools that the tests run, from conda-forge, into .tools."""

import asyncio
import hashlib
from functools import cache
from pathlib import Path

import rattler

PACKAGES = (
    "etcd 3.4.*",
    "kubernetes-client 1.34.*",
    "kubernetes-server 1.34.*",
    "minio-server 2025.*",
)
_FOLDER = Path(__file__).parents[1] / ".tools"


@cache
def tool(name):
    done = _FOLDER / f"installed-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]}"
    if not done.exists():
        asyncio.run(_install())
        done.touch()
    return _FOLDER / "bin" / name


async def _install():
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=machine)
    await rattler.install(records, _FOLDER, show_progress=False)
