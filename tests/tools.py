"""Fetches the real servers that the tests run into .tools, from conda-forge, Debian and PyPI."""

import asyncio
import hashlib
import shutil
import subprocess
import sys
from functools import cache
from importlib import metadata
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
    if name in ("prometheus", "promtool", "unshare"):
        return shutil.which(name) or _from_debian(name)
    if name == "mlflow":
        return _mlflow()
    done = _FOLDER / f"installed-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]}"
    if not done.exists():
        asyncio.run(_install())
        done.touch()
    return _FOLDER / "bin" / name


def _from_debian(name):
    """Unpacked and not installed, so that no service starts. conda-forge has no promtool."""
    folder = _FOLDER / "debian"
    if not (folder / "usr" / "bin" / name).exists():
        assert shutil.which("apt-get"), f"put {name} on the PATH"
        folder.mkdir(parents=True, exist_ok=True)
        script = "apt-get download prometheus && dpkg -x prometheus*.deb . && rm prometheus*.deb"
        subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder / "usr" / "bin" / name


def _mlflow():
    """In an environment of its own, since the server's pins clash with ours."""
    folder = _FOLDER / "mlflow"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        wanted = f"mlflow=={metadata.version('mlflow-skinny')}"
        subprocess.run(
            [folder / "bin" / "pip", "install", "--quiet", "--no-compile", wanted], check=True
        )
        (folder / "installed").touch()
    return folder / "bin" / "mlflow"


async def _install():
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=machine)
    await rattler.install(records, _FOLDER, show_progress=False)
