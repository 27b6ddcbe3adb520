"""Fetches the tests' real servers into .tools, from conda-forge, Debian, PyPI and npm."""

import asyncio
import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import rattler

PACKAGES = (
    "etcd 3.4.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm 4.*",
    "kubernetes-server 1.34.*",
    "minio-server 2025.*",
)
_FOLDER = Path(__file__).parents[1] / ".tools"


@cache
def tool(name):
    if name in ("prometheus", "promtool", "unshare"):
        return shutil.which(name) or _from_debian(name)
    if name == "azurite-blob":
        return _azurite()
    if name == "mlflow":
        return _mlflow()
    done = _FOLDER / f"installed-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]}"
    if not done.exists():
        asyncio.run(_install(PACKAGES, _FOLDER))
        done.touch()
    return _FOLDER / "bin" / name


def valkey_server():
    """In a folder of its own, so that its tests need not wait for PACKAGES."""
    _FOLDER.mkdir(exist_ok=True)
    done = _FOLDER / "valkey" / "installed"
    with (_FOLDER / "valkey.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            asyncio.run(_install(["valkey-server 9.*"], done.parent))
            done.touch()
    return done.parent / "bin" / "valkey-server"


def chromium():
    """The one on the PATH. Failing that it installs Debian's, or without root Playwright's own."""
    _FOLDER.mkdir(exist_ok=True)
    with (_FOLDER / "chromium.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in ("chromium", "chromium-browser", "google-chrome"):
            if program := shutil.which(name):
                return program
        if os.geteuid() == 0 and shutil.which("apt-get"):
            script = "apt-get -qq update; apt-get -qq install --no-install-recommends chromium"
            quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(script, shell=True, env=quiet, check=True)
            return shutil.which("chromium")
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
        return None


def _from_debian(name):
    """Unpacked and not installed, so that no service starts. conda-forge has no promtool."""
    folder = _FOLDER / "debian"
    if not (folder / "usr" / "bin" / name).exists():
        assert shutil.which("apt-get"), f"put {name} on the PATH"
        folder.mkdir(parents=True, exist_ok=True)
        # With lists of its own, so that it needs no root.
        apt = f"apt-get -qq -o Dir::State::lists={shlex.quote(str(folder))} "
        apt += "-o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache="
        script = f"{apt} update; {apt} download prometheus"
        script += " && dpkg -x prometheus*.deb . && rm prometheus*.deb"
        subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder / "usr" / "bin" / name


def _azurite():
    folder = _FOLDER / "node"
    if not (program := folder / "bin" / "azurite-blob").exists():
        asyncio.run(_install(["nodejs 22.*"], folder))
        path = {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        command = ["npm", "install", "--global", "--prefix", folder, "azurite@3.35.0"]
        subprocess.run(command, env=os.environ | path, check=True)
    return program


def _mlflow():
    subprocess.run(["make", "--silent", ".tools/mlflow/installed"], cwd=_FOLDER.parent, check=True)
    return _FOLDER / "mlflow" / "bin" / "mlflow"


async def _install(packages, folder):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)
