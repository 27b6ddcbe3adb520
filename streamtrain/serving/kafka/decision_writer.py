"""The process that writes a server's decisions. It answers each batch with a fault, or None."""

from connectors.errors import StreamtrainError
from connectors.helper_process import Channel, run_as_helper
from connectors.kafka.producer import Producer
from streamtrain.config.kafka import KafkaSettings

_TIMEOUT_SECONDS = 5


def _write(kafka: KafkaSettings, channel: Channel, batch: list[tuple[bytes, bytes, int]]) -> None:
    assert kafka.decision_topic is not None
    with Producer(kafka.access(), kafka.decision_topic, _TIMEOUT_SECONDS) as producer:
        while True:
            for key, value, decided_at in batch:
                producer.send(value, key, decided_at // 1000)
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
