"""Renders the manifests, and runs a container's command here as a kubelet would there."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import yaml

from connectors.cache import cache_dir
from connectors.java import find_java
from connectors.processes import child_process
from tests.tools import tool

ROOT = Path(__file__).parents[2]
K8S = ROOT / "deploy" / "k8s"
CHART = ROOT / "deploy" / "helm" / "streamtrain"
MONITORING = K8S / "components" / "monitoring"


def render(folder):
    return list(yaml.safe_load_all(subprocess.check_output([tool("kubectl"), "kustomize", folder])))


def render_chart(release="fraud", *values, config=K8S / "base" / "config.yaml"):
    """As on a cluster with the Prometheus Operator. Each of `values` is for --set."""
    command = [tool("helm"), "template", release, CHART, f"--set-file=config={config}"]
    command += ["--api-versions=monitoring.coreos.com/v1", *(f"--set={each}" for each in values)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def with_executors(folder, overlay):
    """An overlay of the user's, which adds the executors' component and renames the image."""
    document = {
        "namespace": "streamtrain",
        "resources": [os.path.relpath(K8S / "overlays" / overlay, folder)],
        "components": [os.path.relpath(K8S / "components" / "spark-executors", folder)],
        "images": [{"name": "streamtrain-trainer", "newName": "example.com/mine", "newTag": "7"}],
    }
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(document))
    return folder


def find(objects, kind, name):
    [found] = (o for o in objects if o["kind"] == kind and o["metadata"]["name"] == name)
    return found


def pod_of(objects, name):
    return find(objects, "StatefulSet" if name.endswith("trainer") else "Deployment", name)["spec"][
        "template"
    ]["spec"]


def run_container(objects, pod, folder, programs=None, swaps=None, store=None, **environment):
    """Runs it as its user, in a read-only home. `swaps` are the addresses to replace.

    With IMAGE_ROOTS it runs in its built image, whose root is read-only.
    """
    [container], home = pod["containers"], folder / "home"
    home.mkdir(0o555, parents=True)
    swaps, volumes = dict(swaps or {}), {volume["name"]: volume for volume in pod["volumes"]}

    def local(text):
        return re.sub("|".join(map(re.escape, swaps)), lambda found: swaps[found[0]], text)

    images = json.loads(os.environ.get("IMAGE_ROOTS", "{}"))
    image, mounts = images.get(container["image"].partition(":")[0]), []
    for mount in container["volumeMounts"]:
        (place := (mount["name"] == "store" and store) or folder / mount["name"]).mkdir(
            exist_ok=True
        )
        if image:
            Path(image["root"] + mount["mountPath"]).mkdir(parents=True, exist_ok=True)
            mounts += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                place,
                mount["mountPath"],
            ]
        elif mount["mountPath"] != "/tmp":
            swaps[mount["mountPath"]] = str(place)
        if source := volumes.get(mount["name"], {}).get("configMap"):
            for name, text in find(objects, "ConfigMap", source["name"])["data"].items():
                (place / name).write_text(local(text))
            place.chmod(0o555)
    variables = {}
    for source in container.get("envFrom", ()):
        for secret in (o for o in objects if o["metadata"]["name"] == source["secretRef"]["name"]):
            variables |= {k: base64.b64decode(v).decode() for k, v in secret["data"].items()}
    fields = {
        "status.podIP": "127.0.0.1",
        "metadata.namespace": "streamtrain",
        "metadata.name": folder.name,
    }
    for each in container.get("env", ()):
        value = (
            fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
            if "valueFrom" in each
            else each["value"]
        )
        variables[each["name"]] = re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], value)
    user = str(pod["securityContext"]["runAsUser"])
    variables = {name: local(value) for name, value in variables.items()} | environment
    if image:
        sandbox = _sandbox(image["root"], user, folder) + mounts
        return _inside(
            [*sandbox, *map(local, container["command"])], folder, image["env"] | variables
        )
    path = [programs or Path(sys.executable).parent, ROOT / "deploy"]
    path += [] if programs else [find_java().parent, os.defpath]
    as_in_the_image = {
        "HOME": home,
        "PATH": os.pathsep.join(map(str, path)),
        "STREAMTRAIN_CACHE_DIR": cache_dir(),
        "JAVA_TOOL_OPTIONS": os.environ["JAVA_TOOL_OPTIONS"],
    }
    variables |= {name: str(value) for name, value in as_in_the_image.items()}
    start_in = folder / "tmp" if "workingDir" in container else home
    unshare = [tool("unshare"), f"--map-user={user}", f"--map-group={user}", f"--wd={start_in}"]
    command = [*unshare, *map(local, container["command"])]
    return child_process(command, folder / "log", 60, variables)


def _sandbox(root, user, folder):
    """An image has no /etc/hosts of its own: a kubelet mounts one with the pod's name."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    Path(root, "etc/hosts").touch()
    command = [shutil.which("bwrap"), "--unshare-user", "--uid", user, "--gid", user]
    command += ["--ro-bind", root, "/", "--ro-bind", folder / "hosts", "/etc/hosts"]
    return [*command, "--dev", "/dev", "--proc", "/proc", "--chdir", "/", "--die-with-parent"]


@contextmanager
def _inside(command, folder, variables):
    """bwrap passes no signal on, so SIGTERM goes to its child."""
    with child_process(command, folder / "log", 0, variables) as sandbox:
        try:
            yield sandbox
        finally:
            for child in psutil.Process(sandbox.pid).children() if sandbox.poll() is None else ():
                child.terminate()
            sandbox.wait(60)
