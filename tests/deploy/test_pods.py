"""Runs the dev overlay's pods as processes, in a network that has nothing but loopback."""

import re
import shlex
import subprocess
import sys
import tomllib

from tests.deploy.manifests import ROOT
from tests.tools import tool


def install_as_the_server_image_does(folder):
    stage = (ROOT / "deploy" / "Dockerfile").read_text().split(" AS server")[1].split("FROM")[0]
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    for command in re.findall(r"pip (install [^\\\n]+)", stage):
        pip = [folder / "bin" / "python", "-m", "pip"]
        subprocess.run(
            [*pip, *shlex.split(command), "--quiet", "--no-compile"], cwd=ROOT, check=True
        )
    return folder / "bin"


def test_servers_requirements_are_among_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(project["dependency-groups"]["serve"]) < set(project["project"]["dependencies"])


def test_pods_start_offline_and_every_dashboard_query_has_data(tmp_path):
    programs = install_as_the_server_image_does(tmp_path / "venv")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/pyspark"))
    tool("prometheus"), tool("minio")  # fetched while there still is a network
    inside = [
        "-m",
        "pytest",
        "-x",
        "--tb=short",
        f"--basetemp={tmp_path / 'run'}",
        "tests/deploy/offline.py",
    ]
    command = [tool("unshare"), "--map-root-user", "--net", "env", f"SERVER_PROGRAMS={programs}"]
    done = subprocess.run(
        [*command, sys.executable, *inside], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
