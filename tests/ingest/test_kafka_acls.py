"""The ACLs that the manual lists are enough, on a broker that enforces them."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from connectors.kafka.admin import Cluster
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from streamtrain.trainer.status import read_status
from tests.features.shops import SHOPS, at_shops
from tests.payments import make_config
from tests.servers import serving
from tests.serving.kafka.test_newest_events import await_reading
from tests.streaming import send, train, wait_until


class GuardedKafka:
    """Anyone may do anything at `open_address`. At `address` a user has only what is allowed."""

    def __init__(self, open_address, address):
        self.open_address = open_address
        self.address = address

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.open_address))

    def allow(self, user, operation, kind, name):
        resource = ResourcePattern(ResourceType[kind], name)
        acl = ACL(f"User:{user}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)
        with self.admin() as admin:
            assert not admin.create_acls([acl])["failed"]

    def offsets_of(self, group):
        with self.admin() as admin:
            committed = admin.list_group_offsets(group)[group]
        return {(at.topic, at.partition): own.offset for at, own in committed.items()}

    def config(self, folder, user, **kafka):
        kafka["bootstrap_servers"] = self.address if user else self.open_address
        if user:
            password = {"env": "KAFKA_PASSWORD"}
            kafka["sasl"] = {"mechanism": "PLAIN", "username": user, "password": password}
        return make_config(folder, name="cards", kafka=kafka, schema=SHOPS)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "listeners": f"SASL_PLAINTEXT://{address}",
        "advertised.listeners": f"SASL_PLAINTEXT://{address}",
        "listener.security.protocol.map": (
            "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            'user_trainer="word" user_server="word";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    folder = tmp_path_factory.mktemp("guarded")
    with (
        embedded_broker(folder, free_port(), settings) as broker,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("KAFKA_PASSWORD", "word")
        yield GuardedKafka(broker.address, address)


@pytest.fixture(autouse=True)
def patient_stop(monkeypatch):
    """So that the last copy of the offsets is over when `train` returns, however busy the cores."""
    monkeypatch.setattr("streamtrain.trainer.consumer_group._STOP_SECONDS", 60)


def test_the_listed_acls_let_all_work_and_lag_tools_see_the_trainer(tmp_path, guarded, spark):
    topics = {"topic": "payments", "decision_topic": "decisions"}
    for topic in topics.values():
        guarded.allow("trainer", "READ", "TOPIC", topic)
    guarded.allow("trainer", "READ", "GROUP", "streamtrain-cards")
    guarded.allow("server", "READ", "TOPIC", "payments")
    guarded.allow("server", "WRITE", "TOPIC", "decisions")
    producer = guarded.config(tmp_path, None, **topics)
    records = at_shops(range(3), 100)
    send(producer, records, partitions=2)

    train(guarded.config(tmp_path, "trainer", **topics), spark)

    with Cluster(producer.kafka.access()) as cluster:
        ends = {
            (topic, partition): end
            for topic in topics.values()
            for partition, end in cluster.describe(topic).end_offsets.items()
        }
    assert sum(ends.values()) == len(records)
    assert guarded.offsets_of("streamtrain-cards") == ends
    with serving(guarded.config(tmp_path, "server", **topics), with_kafka=True) as client:
        send(producer, [records[-2] | {"payment_id": "newest", "shop": "new"}])
        await_reading(client)
        assert client.columns(records[-1] | {"shop": "new"})["activity.shop.count_1d"] > 0.99
        wait_until(lambda: client.metric("decisions_written_total") == 1)


@pytest.mark.parametrize("group", ["forbidden", False])
def test_training_needs_no_consumer_group(tmp_path, guarded, spark, capsys, group):
    topic = f"group-{group}"
    guarded.allow("trainer", "READ", "TOPIC", topic)
    send(guarded.config(tmp_path, None, topic=topic), at_shops(range(2), 100))
    config = guarded.config(tmp_path, "trainer", topic=topic, consumer_group=group)

    train(config, spark)

    assert read_status(config).records["landed"] == 200
    assert ("lag tools cannot see the trainer" in capsys.readouterr().out) == bool(group)
