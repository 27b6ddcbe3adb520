"""Builds both images with buildah. It needs root, buildah and bubblewrap.

Set BASE_IMAGE to the Dockerfile's own base. Without it, mmdebstrap makes a stand-in from Debian's
packages, with this machine's certificate authorities, so that no image registry is needed.
"""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.deploy.manifests import ROOT

_LIKE_PYTHONS_IMAGE = (
    'rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
    'cp -r /usr/local/share/ca-certificates "$1"/usr/local/share',
    'chroot "$1" update-ca-certificates',
)


@contextmanager
def built_images(folder):
    """For the base and each image: its mounted root, its variables and its size."""

    def buildah(*words):
        place = [
            "--storage-driver",
            "vfs",
            "--root",
            folder / "images",
            "--runroot",
            folder / "state",
        ]
        return subprocess.check_output(["buildah", *place, *words], text=True, cwd=ROOT).strip()

    if not (base := os.environ.get("BASE_IMAGE")):
        packages = "--include=python3-pip,python-is-python3,ca-certificates"
        hooks = (f"--customize-hook={hook}" for hook in _LIKE_PYTHONS_IMAGE)
        command = ["mmdebstrap", "--quiet", "--variant=minbase", packages, *hooks, "bookworm"]
        subprocess.run([*command, folder / "base.tar"], check=True)
        buildah("add", container := buildah("from", "scratch"), folder / "base.tar", "/")
        variables = (
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
            "PIP_CERT=/etc/ssl/certs/ca-certificates.crt",
        )
        buildah("config", *(f"--env={each}" for each in variables), container)
        buildah("commit", "--rm", container, base := "localhost/stand-in")
    images = {"base": base}
    for target in ("server", "trainer"):
        tag = f"streamtrain-{target}"
        images[tag] = tag
        options = ["--isolation=chroot", f"--build-arg=BASE={base}", f"--target={target}"]
        buildah("build", *options, "-f", "deploy/Dockerfile", "-t", tag, ".")
    try:
        for name, tag in images.items():
            root = buildah("mount", buildah("from", tag))
            settings = json.loads(buildah("inspect", "--type=image", tag))["OCIv1"]["config"]
            size = int(subprocess.check_output(["du", "-sb", root]).split()[0])
            images[name] = {
                "root": root,
                "bytes": size,
                "env": dict(e.split("=", 1) for e in settings["Env"]),
            }
        yield images
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")
