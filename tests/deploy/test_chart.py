"""The Helm chart, and the Kustomize manifests that are rendered from it."""

import json
import os
import subprocess
import sys

import pytest

from streamtrain.config.loading import load_config
from tests.deploy.manifests import CHART, K8S, ROOT, find, pod_of, render, render_chart
from tests.tools import tool

EVERYTHING = ("executors.enabled=true", "console.exposed=true")
WORKLOADS = ("Deployment", "StatefulSet")


def run(script, *arguments, **variables):
    path = {"PATH": f"{tool('helm').parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, ROOT / "deploy" / script, *arguments]
    return subprocess.run(
        command, env=os.environ | path | variables, capture_output=True, text=True
    )


def selectors_in(node):
    """Each set of labels by which an object chooses pods."""
    if isinstance(node, list):
        return [each for item in node for each in selectors_in(item)]
    if not isinstance(node, dict):
        return []
    own = [node[name] for name in ("selector", "podSelector", "labelSelector") if node.get(name)]
    return [each.get("matchLabels", each) for each in own] + selectors_in(list(node.values()))


def test_kustomize_manifests_are_what_the_chart_renders(tmp_path):
    assert run("render-kustomize", tmp_path).returncode == 0
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    stale = [p for p in written if p.read_text() != (K8S / p.relative_to(tmp_path)).read_text()]
    assert (len(written) > 10, stale) == (True, []), "run deploy/render-kustomize"


def test_released_overlays_keep_the_names_and_selectors_that_cannot_change():
    objects = render(K8S / "overlays" / "prod")
    for kind, name in (("StatefulSet", "trainer"), ("Deployment", "server")):
        assert find(objects, kind, name)["spec"]["selector"]["matchLabels"] == {
            "app.kubernetes.io/name": "streamtrain",
            "app.kubernetes.io/component": name,
        }
        [secret] = pod_of(objects, name)["containers"][0]["envFrom"]
        assert secret["secretRef"]["name"] == f"streamtrain-{name}"


def test_two_releases_share_no_object_and_select_none_of_each_others_pods():
    cards, loans = (render_chart(name, *EVERYTHING) for name in ("cards", "loans"))
    names = [(each["kind"], each["metadata"]["name"]) for each in cards + loans]
    assert len(set(names)) == len(names)
    theirs = [o["spec"]["template"]["metadata"]["labels"] for o in loans if o["kind"] in WORKLOADS]
    selectors = selectors_in(cards)
    assert (len(theirs), len(selectors) > 15) == (3, True)
    assert [own for own in selectors for pod in theirs if own.items() <= pod.items()] == []


def test_config_arrives_as_it_was_written_and_a_change_restarts_every_pod(tmp_path):
    text = (K8S / "base" / "config.yaml").read_text() + "retention: {entity_keys: 20000000}\n"
    (tmp_path / "config.yaml").write_text(text + "# no, 007, {{ .Release.Name }}\n")
    before, after = render_chart(), render_chart(config=tmp_path / "config.yaml")
    given = find(after, "ConfigMap", "fraud-config")["data"]["config.yaml"]
    assert given == (tmp_path / "config.yaml").read_text()
    pods = [
        [o["spec"]["template"] for o in own if o["kind"] in WORKLOADS] for own in (before, after)
    ]
    assert [old != new for old, new in zip(*pods, strict=True)] == [True] * 3


@pytest.mark.parametrize("store", ["store.existingClaim=", "store.existingClaim=store"])
def test_every_pod_can_read_the_config_under_its_own_variables(store):
    objects = render_chart("fraud", store, *EVERYTHING)
    configs = {}
    for name in ("trainer", "server", "console"):
        [container] = pod_of(objects, f"fraud-{name}")["containers"]
        variables = {each["name"]: each.get("value", "") for each in container["env"]}
        assert [value for value in variables.values() if value != value.strip()] == []
        configs[name] = load_config(K8S / "base" / "config.yaml", variables)
    assert configs["trainer"].spark.conf["spark.driver.host"] == "$(POD_IP)"
    assert len({config.store for config in configs.values()}) == 1


def test_console_is_on_loopback_with_no_service_unless_it_is_exposed():
    for values, host in (((), "127.0.0.1"), (("console.exposed=true",), "0.0.0.0")):
        objects = render_chart("fraud", *values)
        [container] = pod_of(objects, "fraud-console")["containers"]
        assert {"name": "STREAMTRAIN_CONSOLE__HOST", "value": host} in container["env"]
        services = [each["metadata"]["name"] for each in objects if each["kind"] == "Service"]
        assert ("fraud-console" in services) == bool(values)


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("server.replica=3", "replica"),
        ("server.replicas.min=0", "min"),
        ("server.replicas.max=1", "below server.replicas.min"),
        ("trainer.scratch.size=lots", "size"),
        ("console.exposed=yes", "exposed"),
    ],
)
def test_wrong_value_is_refused(value, advice):
    with pytest.raises(ValueError, match=advice):
        render_chart("fraud", value)


def test_chart_asks_for_a_config():
    with pytest.raises(ValueError, match="--set-file config"):
        render_chart(config=os.devnull)


def test_dashboards_first_screen_answers_the_four_questions_for_one_namespace():
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    top = " ".join(panel["title"] for panel in panels if panel["gridPos"]["y"] == 0)
    for question in ("Is the model good?", "Is it fresh?", "Is there an attack?", "need me?"):
        assert question in top
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    assert all(query.count("$model") == query.count("$namespace") > 0 for query in queries)


def test_dashboard_filters_by_job_and_instance_but_never_hides_an_alert():
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel.get("targets", ())):
        wanted = 0 if "ALERTS" in query else query.count("$model")
        assert (query.count("$job"), query.count("$instance")) == (wanted, wanted), query


@pytest.mark.parametrize("arguments", [(), ("--context=",)])
def test_proof_never_takes_the_current_context(arguments):
    done = run("prove-install", *arguments, KUBECONFIG=os.devnull)
    assert (done.returncode, "--context" in done.stderr) == (2, True)


def test_proofs_config_is_valid():
    assert load_config(ROOT / "deploy" / "proof" / "config.yaml", {}).decision_topic
