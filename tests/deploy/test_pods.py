"""Runs the dev overlay's pods as processes, in a network that has nothing but loopback."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.deploy.images import built_images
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
    run_offline(tmp_path, SERVER_PROGRAMS=str(programs))


def run_offline(folder, **variables):
    tool("prometheus"), tool("kubectl")  # fetched while there still is a network
    inside = [
        "-m",
        "pytest",
        "-x",
        "--tb=short",
        f"--basetemp={folder / 'run'}",
        "tests/deploy/offline.py",
    ]
    command = [tool("unshare"), "--map-root-user", "--net", sys.executable, *inside]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.images
def test_loop_runs_in_the_built_images_and_the_servers_is_small(tmp_path):
    with built_images(tmp_path) as images:
        base, server = images["base"], images["streamtrain-server:0.1.0"]
        print(
            {
                name: f"{(image['bytes'] - base['bytes']) / 1e6:.0f} MB more"
                for name, image in images.items()
            }
        )
        assert server["bytes"] - base["bytes"] < 400e6
        assert not [
            *Path(server["root"]).glob("usr/**/pyspark"),
            *Path(server["root"]).glob("usr/**/bin/java"),
        ]
        run_offline(tmp_path, IMAGE_ROOTS=json.dumps(images))
