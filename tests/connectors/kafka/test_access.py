from kafka import KafkaAdminClient

from connectors.kafka.access import KafkaAccess


def test_both_clients_leave_an_idle_connection_before_azure_drops_it():
    access = KafkaAccess("127.0.0.1:1")
    for name in ("connections.max.idle.ms", "metadata.max.age.ms"):
        ours = access.python_options()[name.replace(".", "_")]
        assert int(access.java_options()[name]) == ours < 240_000
        assert name.replace(".", "_") in KafkaAdminClient.DEFAULT_CONFIG
