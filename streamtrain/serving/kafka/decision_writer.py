"""The process that writes a server's decisions. It answers each batch with a fault, or None."""

import msgspec

from connectors.errors import StreamtrainError
from connectors.helper_process import Channel, run_as_helper
from connectors.kafka.producer import Producer
from streamtrain.config.kafka import KafkaSettings
from streamtrain.records.decision_fields import FIELDS, Served
from streamtrain.records.times import iso

_TIMEOUT_SECONDS = 5


def _write(kafka: KafkaSettings, channel: Channel, batch: list[Served]) -> None:
    assert kafka.decision_topic is not None
    with Producer(kafka.access(), kafka.decision_topic, _TIMEOUT_SECONDS) as producer:
        while True:
            for name, time, *answer, decided_at in batch:
                record = dict(zip(FIELDS, (name, iso(time), *answer), strict=True))
                producer.send(msgspec.json.encode(record), name.encode(), decided_at // 1000)
            producer.flush()
            channel.send(None)
            batch = channel.recv()


def _obey(channel: Channel) -> None:
    kafka = channel.recv()
    while True:
        batch = channel.recv()
        try:
            _write(kafka, channel, batch)
        except StreamtrainError as error:
            channel.send(str(error))


if __name__ == "__main__":
    run_as_helper(_obey)
