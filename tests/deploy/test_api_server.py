"""The manifests against a real kube-apiserver."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme
import yaml

from connectors.ports import free_port
from connectors.processes import child_process
from tests.deploy.manifests import (
    K8S,
    ROOT,
    find,
    pod_of,
    render,
    render_chart,
    run_container,
    with_executors,
)
from tests.streaming import wait_until
from tests.tools import tool

DRIVER = "system:serviceaccount:streamtrain:trainer"


def crd(kind):
    """Accepts any spec. Set OPERATOR_CRDS to a folder of the real ones to check against those."""
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    if real := os.environ.get("OPERATOR_CRDS"):
        return yaml.safe_load(next(Path(real).glob(f"*_{names['plural']}.yaml")).read_text())
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": names,
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


class Api:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"

    def kubectl(self, *arguments, objects=(), check=True):
        command = [tool("kubectl"), "--server", self.url, "--token=admin", "-n", "streamtrain"]
        command += ["--certificate-authority", self.folder / "ca.pem", "--cache-dir", self.folder]
        given, alone = yaml.safe_dump_all(objects), os.environ | {"KUBECONFIG": os.devnull}
        done = subprocess.run(
            [*command, *arguments], input=given, capture_output=True, text=True, env=alone
        )
        assert not (check and done.returncode), done.stderr
        return done

    def apply(self, objects):
        self.kubectl("create", "--save-config", "-f", "-", objects=objects)

    def dry_run(self, objects):
        flags = ("--dry-run=server", "--warnings-as-errors", "--validate=strict")
        return self.kubectl("apply", *flags, "-f", "-", objects=objects, check=False)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder, port, authority = tmp_path_factory.mktemp("api"), free_port(), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := folder / "key.pem"
    )
    (folder / "tokens.csv").write_text("admin,admin,1,system:masters\n")
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    etcd = {"data-dir": folder / "etcd", "initial-cluster": f"default={peers}"}
    etcd |= dict.fromkeys(("listen-client-urls", "advertise-client-urls"), clients)
    etcd |= dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peers)
    server = {
        **dict.fromkeys(("bind-address", "advertise-address"), "127.0.0.1"),
        **dict.fromkeys(("tls-cert-file", "tls-private-key-file"), pem),
        **dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), pem),
        "service-account-issuer": "https://127.0.0.1",
        "secure-port": port,
        "etcd-servers": clients,
        "endpoint-reconciler-type": "none",
        "authorization-mode": "RBAC",
        "token-auth-file": folder / "tokens.csv",
    }
    with ExitStack() as stack:
        for name, flags in {"etcd": etcd, "kube-apiserver": server}.items():
            command = [tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.enter_context(child_process(command, folder / f"{name}.log", 0))
        api = Api(folder, port)
        wait_until(lambda: not api.kubectl("get", "--raw=/readyz", check=False).returncode)
        api.apply([find(render(K8S / "base"), "Namespace", "streamtrain")])
        api.kubectl("create", "serviceaccount", "default")
        assert api.dry_run(render(K8S / "base")).returncode == 0  # before there is any CRD
        api.apply([crd("PodMonitor"), crd("PrometheusRule")])
        api.kubectl("wait", "--for=condition=established", "crd", "--all")
        yield api


@pytest.mark.parametrize("executors", [False, True])
@pytest.mark.parametrize("overlay", sorted(path.name for path in (K8S / "overlays").iterdir()))
def test_overlay_passes_a_server_side_dry_run(api, tmp_path, overlay, executors):
    objects = render(with_executors(tmp_path, overlay) if executors else K8S / "overlays" / overlay)
    done = api.dry_run(objects)
    assert (done.returncode, done.stderr) == (0, "")

    assert find(objects, "StatefulSet", "trainer")["spec"]["podManagementPolicy"] == "Parallel"
    accounts = [pod_of(objects, name)["serviceAccountName"] for name in ("trainer", "server")]
    assert len({id(find(objects, "ServiceAccount", name)) for name in accounts}) == 2
    [_, for_identity] = find(objects, "NetworkPolicy", "dns-and-store-only")["spec"]["egress"]
    assert {"port": 80} in for_identity["ports"]

    pod_of(objects, "server")["securityContext"]["runAsNonRoot"] = False
    assert "violate PodSecurity" in api.dry_run(objects).stderr


@pytest.mark.parametrize(
    "values",
    [
        (),
        ("executors.enabled=true", "console.exposed=true", "store.existingClaim=shared"),
        ("networkPolicy.extraEgressPorts[0].port=19092", "images.pullSecrets={pull}"),
        ("trainer.nodeSelector.pool=big", "server.tolerations[0].operator=Exists"),
        ("console.enabled=false", "monitoring.enabled=false", "networkPolicy.enabled=false"),
    ],
)
def test_chart_passes_a_server_side_dry_run(api, values):
    # A pod is refused unless its account exists, and a dry run makes none.
    objects = render_chart("fraud", *values)
    api.kubectl("apply", "-f", "-", objects=[o for o in objects if o["kind"] == "ServiceAccount"])
    done = api.dry_run(objects)
    assert (done.returncode, done.stderr) == (0, "")


def test_consoles_component_passes_a_server_side_dry_run(api, tmp_path):
    places = {"resources": K8S / "overlays" / "prod", "components": K8S / "components" / "console"}
    document = {name: [os.path.relpath(place, tmp_path)] for name, place in places.items()}
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump(document | {"namespace": "streamtrain"})
    )
    objects = render(tmp_path)
    done = api.dry_run(objects)
    assert (done.returncode, done.stderr) == (0, "")
    assert find(objects, "ConfigMap", pod_of(objects, "console")["volumes"][0]["configMap"]["name"])


def test_drivers_role_starts_executors_and_allows_no_more(api, tmp_path):
    objects = render(with_executors(tmp_path, "dev"))
    pod = pod_of(objects, "trainer")
    api.apply([o for o in objects if o["kind"] in ("ServiceAccount", "Role", "RoleBinding")])

    def allowed(user):
        rules = api.kubectl("auth", "can-i", "--list", "--as", user).stdout.splitlines()
        return {" ".join(rule.split()) for rule in rules}

    [more] = allowed(DRIVER) - allowed(DRIVER.replace("trainer", "default"))
    assert more == "pods [] [] [get list watch create delete deletecollection]"

    scratch = {"name": "scratch", "emptyDir": {}}
    as_created = {
        "metadata": {"name": "trainer-0"},
        "spec": pod | {"volumes": [*pod["volumes"], scratch]},
    }
    api.apply([{"apiVersion": "v1", "kind": "Pod"} | as_created])
    [copying] = re.findall(
        r"kubectl -n streamtrain (debug .*)", (ROOT / "docs" / "runbook.md").read_text()
    )
    api.kubectl(*copying.split())
    [copy] = json.loads(api.kubectl("get", "pod", "trainer-once", "-o", "json").stdout)["spec"][
        "containers"
    ]
    assert (copy["command"], "livenessProbe" in copy, "envFrom" in copy) == (
        ["sleep", "3600"],
        False,
        True,
    )

    pod["containers"][0]["command"][1] = "check"
    token = api.kubectl("create", "token", "trainer").stdout.strip()
    account = {
        "KUBERNETES_AUTH_TOKEN": token,
        "KUBERNETES_CERTS_CA_FILE": str(api.folder / "ca.pem"),
    }
    swaps = {
        "https://kubernetes.default.svc": api.url,
        "kafka:9092": f"127.0.0.1:{free_port()}",
    }

    def executors():
        return json.loads(
            api.kubectl("get", "pods", "-l", "spark-role=executor", "-o", "json").stdout
        )["items"]

    with ExitStack() as stack:
        driver = stack.enter_context(
            run_container(objects, pod, tmp_path / "trainer-0", swaps=swaps, **account)
        )
        wait_until(lambda: driver.poll() is not None or len(executors()) == 2)
        for executor in executors():
            assert executor["spec"]["serviceAccountName"] == "executor"
            assert executor["spec"]["containers"][0]["image"] == "example.com/mine:7"
            folder = tmp_path / executor["metadata"]["name"]
            stack.enter_context(run_container(objects, executor["spec"], folder))
        driver.wait(120)
    assert "ok    executors" in (tmp_path / "trainer-0" / "log").read_text()
    assert executors() == []
