import pytest
import yaml

from tests.deploy.manifests import K8S


def reaches(component, port):
    """Whether a policy lets that component's pods reach the port, at any address."""
    labels = {"app.kubernetes.io/name": "streamtrain", "app.kubernetes.io/component": component}
    opened = []
    for policy in yaml.safe_load_all((K8S / "base" / "network-policies.yaml").read_text()):
        selector = policy["spec"]["podSelector"]
        is_among = (labels[e["key"]] in e["values"] for e in selector.get("matchExpressions", ()))
        if selector["matchLabels"].items() <= labels.items() and all(is_among):
            rules = (rule for rule in policy["spec"].get("egress", ()) if "to" not in rule)
            opened += (each for rule in rules for each in rule["ports"])
    return any(each["port"] <= port <= each.get("endPort", each["port"]) for each in opened)


@pytest.mark.parametrize(
    ("port", "users"),
    [
        pytest.param(443, {"trainer", "executor", "server"}, id="store"),
        pytest.param(9093, {"trainer", "executor", "server"}, id="kafka"),
        pytest.param(9196, {"trainer", "executor", "server"}, id="msk, public"),
        pytest.param(8081, {"trainer", "executor", "server"}, id="registry"),
        pytest.param(8443, {"trainer", "executor", "server"}, id="issuer"),
        pytest.param(6379, {"trainer", "executor", "server"}, id="online store"),
        pytest.param(5000, {"trainer"}, id="mlflow"),
    ],
)
def test_each_link_is_open_to_just_the_pods_that_use_it(port, users):
    assert {each for each in ("trainer", "executor", "server") if reaches(each, port)} == users
