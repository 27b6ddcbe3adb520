from contextlib import closing

from kafka import KafkaAdminClient, KafkaProducer

from connectors.kafka.access import KafkaAccess
from connectors.kafka.consumer import read_range


def test_records_are_read_again_from_every_compression(kafka):
    access, topic = KafkaAccess(kafka["bootstrap_servers"]), kafka["topic"]
    values = [codec.encode() * 500 for codec in ("gzip", "lz4", "snappy", "zstd")]
    with (
        closing(KafkaAdminClient(**access.python_options())) as admin,
        closing(KafkaProducer(**access.python_options())) as producer,
    ):
        # The broker compresses them, so that the bytes are those of Java's codecs.
        topics = {f"{topic}-{codec}": codec for codec in ("gzip", "lz4", "snappy", "zstd")}
        settings = {
            name: {"num_partitions": 1, "configs": {"compression.type": codec}}
            for name, codec in topics.items()
        }
        admin.create_topics(settings, wait_for_metadata=True)
        for name, value in zip(topics, values, strict=True):
            producer.send(name, value)
    read = [record.value for name in topics for [record] in read_range(access, name, 0, 0, 1)]
    assert read == values
