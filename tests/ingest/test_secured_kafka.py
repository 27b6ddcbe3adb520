"""SASL, TLS and OAuth, against a real broker that asks for them."""

import json
from contextlib import closing
from urllib.request import url2pathname
from zipfile import ZipFile

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion
from kafka.net.sasl import get_sasl_mechanism

from connectors.errors import BrokerError, StreamtrainError
from connectors.kafka.admin import Cluster
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.config.loading import load_config
from streamtrain.trainer.checks import run_checks
from streamtrain.trainer.process import spark_settings
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain
from tests.features.shops import SHOPS, at_shops
from tests.payments import PER_HOUR, make_config, payments, write_config
from tests.servers import serving
from tests.services import s3_environment
from tests.serving.kafka.test_newest_events import await_reading
from tests.streaming import send, train, wait_until
from tests.token_issuer import token_issuer

PASSWORD = 'o"pen\\ses;ame'


def write_pems(authority, name, folder):
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    forms = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    key, cert = key.private_bytes(*forms, serialization.NoEncryption()), issued.cert_chain_pems[0]
    for suffix, content in {"key": key, "crt": cert.bytes(), "pem": key + cert.bytes()}.items():
        (folder / f"{name}.{suffix}").write_bytes(content)


@pytest.fixture(scope="module")
def issuer():
    with token_issuer("trainer", PASSWORD) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JDK_JAVA_OPTIONS", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}")
        yield url


@pytest.fixture(scope="module")
def secured(tmp_path_factory, issuer):
    """A broker's folder, and the address of each of its listeners."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name in ("broker", "client"):
        write_pems(authority, name, folder)
    addresses = {name: f"127.0.0.1:{free_port()}" for name in ("SASL_SSL", "SASL_PLAINTEXT", "SSL")}
    listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
    escaped = json.dumps(PASSWORD).replace("\\", "\\\\")
    module = "org.apache.kafka.common.security"
    settings = {
        "listeners": listeners,
        "advertised.listeners": listeners,
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ("PLAINTEXT", *addresses))]
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
            f"{module}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="b";'
        ),
        "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class": (
            f"{module}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
        "sasl.oauthbearer.jwks.endpoint.url": issuer,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "tests",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            f"{module}.plain.PlainLoginModule required user_trainer={escaped};"
        ),
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{module}.scram.ScramLoginModule required;"
        ),
    }
    with embedded_broker(folder / "kafka", free_port(), settings) as broker:
        with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
            user = UserScramCredentialUpsertion("trainer", ScramMechanism.SCRAM_SHA_512, PASSWORD)
            admin.alter_user_scram_credentials([user])
        (folder / "password").write_text(PASSWORD + "\n")
        yield folder, addresses | {"OAUTH": addresses["SASL_PLAINTEXT"]}, issuer


def secured_kafka(secured, protocol):
    folder, addresses, issuer = secured
    trust = {"ca_file": str(folder / "ca.pem")}
    identity = {"cert_file": str(folder / "client.crt"), "key_file": str(folder / "client.key")}
    from_file = {"username": "trainer", "password": {"file": str(folder / "password")}}
    from_variable = from_file | {"password": {"env": "KAFKA_PASSWORD"}}
    client = {"client_id": "trainer", "client_secret": {"env": "KAFKA_PASSWORD"}}
    sections = {
        "SASL_SSL": {"tls": trust, "sasl": from_file | {"mechanism": "SCRAM-SHA-512"}},
        "SASL_PLAINTEXT": {"sasl": from_variable | {"mechanism": "PLAIN"}},
        "SSL": {"tls": trust | identity},
        "OAUTH": {
            "sasl": client | {"mechanism": "OAUTHBEARER", "token_url": issuer, "scope": "read"}
        },
    }
    return {"bootstrap_servers": addresses[protocol], "topic": protocol} | sections[protocol]


@pytest.mark.parametrize("protocol", ["SASL_SSL", "SASL_PLAINTEXT", "SSL", "OAUTH"])
def test_one_config_serves_both_clients(tmp_path, secured, spark, monkeypatch, capsys, protocol):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    config = make_config(tmp_path, kafka=secured_kafka(secured, protocol))
    send(config, payments(range(2)))
    train(config, spark)
    status = read_status(config)
    assert (status.live_version, status.lag, status.records["landed"]) == (1, 0, 2 * PER_HOUR)

    files = [*config.store.rglob("*"), *tmp_path.parent.glob("spark*/spark.log")]
    written = b"".join(file.read_bytes() for file in files if file.is_file())
    for secret in ("ses;ame", "PRIVATE KEY"):
        assert secret not in repr([written, capsys.readouterr(), config, config.kafka.access()])


@pytest.mark.parametrize("protocol", ["SASL_SSL", "SASL_PLAINTEXT", "SSL", "OAUTH"])
def test_servers_sign_in_as_the_trainer_does(tmp_path, secured, spark, monkeypatch, protocol):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    topics = {"topic": f"{protocol}-served", "decision_topic": f"{protocol}-decisions"}
    config = make_config(tmp_path, kafka=secured_kafka(secured, protocol) | topics, schema=SHOPS)
    records = at_shops(range(3), 100)
    send(config, records)
    train(config, spark)
    with serving(config, with_kafka=True) as client:
        send(config, [records[-2] | {"payment_id": "newest", "shop": "new"}])
        await_reading(client)
        assert client.columns(records[-1] | {"shop": "new"})["activity.shop.count_1d"] > 0.99
        wait_until(lambda: client.metric("decisions_written_total") == 1)


def test_wrong_password_says_so_without_showing_it(tmp_path, secured, monkeypatch):
    path = write_config(tmp_path, kafka=secured_kafka(secured, "SASL_PLAINTEXT"))
    assert "KAFKA_PASSWORD is empty" in streamtrain("train", "-c", path, exit_code=2).stderr
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    with pytest.raises(BrokerError, match=r"kafka\.sasl") as refusal:
        Cluster(load_config(path).kafka.access(), timeout_seconds=1)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("protocol", "change", "cause"),
    [
        ("SASL_PLAINTEXT", {}, "refused the sign-in"),
        ("SASL_PLAINTEXT", {"sasl": None}, "hung up"),
        ("OAUTH", {}, "the token issuer refused the client"),
        ("SASL_SSL", {"tls": {}}, "a certificate that is not trusted"),
        ("SSL", {"tls": "only the authority"}, "refused our certificate"),
        ("SSL", {"bootstrap_servers": "another name"}, "a certificate for another name"),
        ("SSL", {"bootstrap_servers": "a closed port"}, "does not answer"),
    ],
)
def test_check_tells_a_password_from_a_certificate_and_from_silence(
    tmp_path, secured, monkeypatch, protocol, change, cause
):
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    monkeypatch.setattr("streamtrain.trainer.checks._BROKER_TIMEOUT_SECONDS", 2)
    kafka = secured_kafka(secured, protocol)
    meant = {
        "only the authority": {"ca_file": str(secured[0] / "ca.pem")},
        "another name": kafka["bootstrap_servers"].replace("127.0.0.1", "localhost"),
        "a closed port": f"127.0.0.1:{free_port()}",
    }
    config = make_config(
        tmp_path, kafka=kafka | {k: meant.get(str(v), v) for k, v in change.items()}
    )
    found = next(finding for finding in run_checks(config) if finding.check == "kafka")
    assert (cause in found.detail, "hunter2" in found.detail) == (True, False), found.detail


def test_msk_gets_a_signed_request_and_a_jar_with_the_classes_that_we_name(tmp_path, monkeypatch):
    for name, value in (s3_environment(1) | {"AWS_DEFAULT_REGION": "eu-west-1"}).items():
        monkeypatch.setenv(name, value)
    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t", "sasl": {"mechanism": "AWS_MSK_IAM"}}
    with pytest.raises(StreamtrainError, match="needs TLS"):
        make_config(tmp_path, kafka=kafka)
    config = make_config(tmp_path, kafka=kafka | {"tls": {}})
    options, java = config.kafka.access().python_options(), config.kafka.access().java_options()
    request = json.loads(
        get_sasl_mechanism(options["sasl_mechanism"])(host="b-1", **options).auth_bytes()
    )
    assert request["x-amz-credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")
    with ZipFile(url2pathname(spark_settings(config)["spark.jars"].removeprefix("file://"))) as jar:
        for setting in ("sasl.jaas.config", "sasl.client.callback.handler.class"):
            assert java[setting].split()[0].replace(".", "/") + ".class" in jar.namelist()
