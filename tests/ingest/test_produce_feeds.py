"""What `produce` sends to several feeds is learned as the labels that their files give."""

from contextlib import closing
from itertools import islice

import pytest
from kafka import KafkaConsumer, TopicPartition

from streamtrain.ingest.produce import produce_file
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.records.times import iso
from streamtrain.store.backends import MemoryStore
from tests.debezium import change
from tests.labels.feeds import FEEDS, IDS, RECORDS, dispute, review
from tests.payments import FIRST_HOUR, HOUR, LENIENT, write_lines
from tests.rig import Rig


def row(number, at):
    return dispute(at, 0.5) | {"number": number}


def changed(op, after, before=None):
    return change(op, after, iso(FIRST_HOUR + HOUR * 3 // 4), before)


CHANGES = [
    *(changed("c", row(number, at)) for number, at in enumerate([0, 1, 3, 4, 6, 6])),
    changed("d", row(2, 3)),
    changed("u", row(3, 5), before=row(3, 4)),
    changed("d", row(4, 6)),
]


def messages(broker, topic, count):
    with closing(KafkaConsumer(bootstrap_servers=broker, consumer_timeout_ms=60_000)) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        return [message.value for message in islice(consumer, count)]


@pytest.mark.parametrize("keyed", [{}, {"key": "number"}])
def test_each_feed_gets_its_own_fields_and_a_tables_changes_keep_their_effect(
    tmp_path, kafka, keyed
):
    reviews, disputes = (feed | {"topic": f"{kafka['topic']}-{feed['name']}"} for feed in FEEDS)
    feeds = [reviews, disputes | {"envelope": "debezium"} | keyed]
    window = {"label_delay": "0s", "label_horizon": "9h"}
    rig = Rig(tmp_path, store=MemoryStore(), kafka=kafka, labels=feeds, window=window, gate=LENIENT)
    verdicts = [review(0, "ok", 1), review(1, "unsure", 1), review(2, "fraud", 1)]
    files = [
        ("disputes", write_lines(tmp_path / "d.jsonl", CHANGES)),
        ("reviews", write_lines(tmp_path / "r.jsonl", verdicts)),
    ]
    path = write_lines(tmp_path / "p.jsonl", RECORDS)
    records = FileOptions().records(path, Schema.of(rig.config), files)
    produced = produce_file(records, rig.config, None, 1)

    for topic, count in [*produced.labels.items(), (kafka["topic"], produced.sent)]:
        rig.land(0, messages(kafka["bootstrap_servers"], topic, count), topic)
    rig.work()
    assert not rig.logs.ingest.state.dead_letters
    assert [rig.learned()[name] for name in IDS[:8]] == [0, 1, 1, 0, 0, 1, 1, 0]
