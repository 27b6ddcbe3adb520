"""Runs the dev overlay's pods as processes, in a network that has nothing but loopback."""

import json
import os
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.deploy.images import built_images
from tests.deploy.manifests import ROOT
from tests.tools import tool, valkey_server


def with_only_the_servers_packages(folder):
    """An environment with links to those of ours that the server's image installs."""
    venv.create(folder, symlinks=True)
    [packages], seen = folder.glob("lib/*/site-packages"), set()

    def link(name):
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"} - seen:
            (packages / top).symlink_to(distribution.locate_file(top))
            seen.add(top)
        return distribution.requires or ()

    def install(requirements, extras=()):
        for needed in map(Requirement, requirements):
            marker = needed.marker
            if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
                install(link(needed.name), needed.extras)

    install(tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["serve"])
    link("streamtrain")
    program = folder / "bin" / "streamtrain"
    program.write_text(f"#!{folder}/bin/python\nfrom streamtrain.__main__ import main\nmain()\n")
    program.chmod(0o755)
    return program.parent


def test_servers_requirements_are_among_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    ours = {
        *project["project"]["dependencies"],
        *project["project"]["optional-dependencies"]["aws"],
    }
    assert set(project["dependency-groups"]["serve"]) < ours


def test_pods_start_offline_and_every_dashboard_query_has_data(tmp_path):
    programs = with_only_the_servers_packages(tmp_path / "venv")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/pyspark"))
    run_offline(tmp_path, SERVER_PROGRAMS=str(programs))


def run_offline(folder, **variables):
    tool("prometheus"), tool("kubectl"), valkey_server()  # fetched while there still is a network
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
        base, server = images["base"], images["streamtrain-server"]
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
