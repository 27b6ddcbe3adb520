from datetime import timedelta
from pathlib import Path

import pytest

from streamtrain.config.loading import load_config
from streamtrain.errors import ConfigError
from streamtrain.learning.policy import Policy
from tests.payments import make_config, write_config


def test_environment_beats_the_file_and_other_variables_are_left_alone(tmp_path):
    environ = {
        "STREAMTRAIN_WINDOW__SIZE": "10m",
        "STREAMTRAIN_STORE": "elsewhere",
        "STREAMTRAIN_SCHEMA__CATEGORICAL": "[online]",
        "STREAMTRAIN_PORT": "tcp://10.0.0.1:8080",
    }
    config = load_config(write_config(tmp_path), environ)
    assert config.window.size == timedelta(minutes=10)
    assert config.store == tmp_path / "elsewhere"
    assert config.schema.categorical == ("online",)


def test_a_list_or_section_in_a_variable_may_have_space_around_it(tmp_path):
    environ = {
        "STREAMTRAIN_SCHEMA__CATEGORICAL": "[online]\n",
        "STREAMTRAIN_SPARK__CONF": " {spark.task.cpus: 2}  ",
    }
    config = load_config(write_config(tmp_path), environ)
    assert (config.schema.categorical, config.spark.task_cpus) == (("online",), 2)


def test_field_names_stay_text(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(
        "name: a\nstore: s\nwindow: {size: 1d}\nschema: {time: t, label: y, features: [no, 007]}"
    )
    config = load_config(path, {})
    assert config.schema.features == ("no", "007")
    assert (config.serving.host, config.metrics.host) == ("127.0.0.1", "127.0.0.1")


def test_example_config_describes_the_demos_payments(tmp_path):
    example = load_config(Path(__file__).parents[2] / "configs" / "payments.yaml", {})
    assert example.schema.features == make_config(tmp_path).schema.features


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"window": {"size": "1 day"}}, 'window.size: "1 day" is not a duration; write 1d'),
        ({"window": {"warmpu": 2}}, "window.warmpu: unknown key; did you mean warmup"),
        ({"kafka": {"bootstrap_servers": "localhost", "topic": "t"}}, "write host:port"),
        ({"schema": {"categorical": ["colour"]}}, "add it to features"),
        ({"schema": {"features": ["merchant", "fraud"]}}, "the label fraud is among"),
        ({"task": "multiclass"}, "schema.classes: list the classes"),
        ({"training": {"params": {"max_dept": 3}}}, "training.params.max_dept.*max_depth"),
        ({"training": {"warm": {"eta": 7}}}, "training.warm.eta: should be less than"),
        ({"training": {"params": {"scale_pos_weight": 9}}}, "would distort the scores"),
    ],
)
def test_wrong_config_says_what_to_change(tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        Policy.of(make_config(tmp_path, **changes))


def test_key_set_twice_is_refused(tmp_path):
    path = write_config(tmp_path)
    path.write_text(path.read_text() + "name: again\n")
    with pytest.raises(ConfigError, match="name is set twice"):
        load_config(path, {})


def config_with(folder, section):
    path = folder / "c.yaml"
    schema = "schema: {time: t, label: y, features: [a]}"
    path.write_text(f"name: a\nstore: s\nwindow: {{size: 1d}}\n{schema}\n{section}\n")
    return path


KAFKA = "kafka:\n  bootstrap_servers: 127.0.0.1:9092\n  topic: t\n"


@pytest.mark.parametrize(
    ("section", "environ", "key"),
    [
        (f"{KAFKA}  tls:\n    # ca_file: ca.pem", {}, "kafka.tls"),
        (KAFKA, {"STREAMTRAIN_KAFKA__TLS": ""}, "kafka.tls"),
        ("serving:\n  token:", {}, "serving.token"),
        ('serving: {token: ""}', {}, "serving.token"),
        ("", {"STREAMTRAIN_SERVING__TOKEN": ""}, "serving.token"),
        ("console:\n  tokens:", {}, "console.tokens"),
        ("console:\n  tokens:\n    ana:", {}, "console.tokens"),
    ],
)
def test_blank_value_does_not_turn_a_protection_off(tmp_path, section, environ, key):
    with pytest.raises(ConfigError, match=f"^{key}: it is empty"):
        load_config(config_with(tmp_path, section), environ)


def test_protection_is_turned_off_by_null_and_may_be_filled_in_from_elsewhere(tmp_path):
    def token(section, variable):
        environ = {"STREAMTRAIN_SERVING__TOKEN": variable}
        secret = load_config(config_with(tmp_path, section), environ).serving.token
        return secret and secret.reveal("serving.token")

    assert token("serving:\n  token:", "abc") == token("serving: {token: abc}", "") == "abc"
    assert token("serving:\n  token:", "null") is None
    assert load_config(config_with(tmp_path, f"{KAFKA}  tls: null"), {}).kafka.tls is None
    assert load_config(config_with(tmp_path, f"{KAFKA}  tls: {{}}"), {}).kafka.tls is not None


def test_secret_that_was_made_from_a_file_loses_its_line_break(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "abc\n")
    for given in ("abc\n", "{env: A_TOKEN}"):
        config = load_config(config_with(tmp_path, ""), {"STREAMTRAIN_SERVING__TOKEN": given})
        assert config.serving.token.reveal("serving.token") == "abc"


@pytest.mark.parametrize("key", ["outcome_observed", "served_action", "served_version"])
@pytest.mark.parametrize(
    "use", [{"features": ["amount", "later"]}, {"entities": {"card": ["card", "later"]}}]
)
def test_model_cannot_learn_from_a_field_that_no_request_has(tmp_path, key, use):
    with pytest.raises(ConfigError, match=r"later is among the features|key has later"):
        make_config(
            tmp_path, schema={"features": ["amount"], "categorical": [], key: "later"} | use
        )


def test_label_topic_of_frauds_alone_needs_time_for_them_to_come(tmp_path):
    def load(window):
        path = config_with(tmp_path, f"{KAFKA}  label_topic: disputes")
        environ = {"STREAMTRAIN_SCHEMA__ID": "id", "STREAMTRAIN_WINDOW": f"{{size: 1d, {window}}}"}
        return load_config(path, environ).window

    with pytest.raises(ConfigError, match=r"window\.label_horizon: set it"):
        load("unlabelled: negative")
    assert load("unlabelled: negative, label_horizon: 90d").takes_late_labels
    assert load("unlabelled: negative, label_delay: 7d").horizon.days == 7
    assert not load("unlabelled: drop").horizon
