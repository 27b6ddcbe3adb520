"""A repair reads again all that Kafka has, however often, and reports every real loss."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from kafka import KafkaAdminClient, TopicPartition

from connectors.kafka.consumer import read_range
from streamtrain.ingest.dead_letters import replay_dead_letters
from tests.cards import CardRig, by_cards, rejected
from tests.rig import truth
from tests.streaming import send


class BrokerRig(CardRig):
    """Its records go through a real broker."""

    def __init__(self, folder, kafka):
        topics = kafka | {"label_topic": kafka["topic"] + "-labels"}
        with pytest.MonkeyPatch.context() as undone:
            super().__init__(folder, undone, kafka=topics, window={"label_horizon": "9h"})

    def land(self, partition, records, topic=None):
        kafka = self.config.kafka
        start = self.logs.ingest.refresh().progress(topic or kafka.topic).offsets.get(0, 0)
        send(self.config, records, partitions=1, topic=topic)
        [sent] = read_range(kafka.access(), topic or kafka.topic, 0, start, start + len(records))
        names = ("topic", "partition", "offset", "value")
        self.land_sent(
            [
                {name: getattr(r, name) for name in names}
                | {"timestamp": datetime.fromtimestamp(r.timestamp / 1000, UTC)}
                for r in sent
            ]
        )

    def delete_before(self, topic, offset):
        with closing(
            KafkaAdminClient(bootstrap_servers=self.config.kafka.bootstrap_servers)
        ) as admin:
            admin.delete_records({TopicPartition(topic, 0): offset})


def files(rig):
    ingest = rig.logs.ingest.refresh()
    return {
        "records": ingest.catalog.rows,
        "labels": ingest.catalog.labels,
        "dead letters": ingest.dead_letters,
    }


def sizes(rig):
    return {kind: sum(listed.rows for listed in own) for kind, own in files(rig).items()}


def spoil_all(rig, kind):
    rig.spoil(*(listed.file for listed in files(rig)[kind]))


def test_files_that_a_repair_wrote_are_read_again_too(tmp_path, kafka):
    rig = BrokerRig(tmp_path, kafka)
    rig.feed([*by_cards(range(3)), rejected("bad", fraud=0)])
    before = (sizes(rig), rig.logs.ingest.state.counts)
    assert before[0] == {"records": 120, "labels": 12, "dead letters": 1}
    for kind in [*before[0]] * 2:
        spoil_all(rig, kind)
        assert f"{before[0][kind]} {kind} were read again" in rig.repair()
        assert (sizes(rig), rig.logs.ingest.state.counts) == before
    rig.feed_hours([3])
    assert rig.learned() == truth(by_cards(range(3)))


def test_every_kind_that_kafka_no_longer_has_is_reported(tmp_path, kafka):
    rig = BrokerRig(tmp_path, kafka)
    rig.feed([rejected("bad", fraud=0), *by_cards(range(3))])
    rig.delete_before(rig.config.kafka.topic, 91)
    rig.delete_before(rig.config.kafka.label_topic, 5)
    for kind in files(rig):
        spoil_all(rig, kind)
    notes = rig.repair()
    assert "10 records that Kafka no longer has are counted as lost" in notes
    assert "80 records that had been learned are no longer in Kafka" in notes
    assert "5 labels that Kafka no longer has" in notes
    assert "1 dead letters that Kafka no longer has" in notes
    counts = rig.logs.ingest.state.counts
    assert (counts["lost"], counts["landed"], counts["label"]) == (15, 110, 7)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return CardRig(tmp_path, monkeypatch, window={"label_horizon": "9h"})


def test_records_of_a_lost_entry_are_found_again_after_their_first_repair(rig):
    rig.land(0, by_cards([0]))
    rig.land(0, by_cards([1]))
    rig.store.delete([rig.logs.ingest.path(2)])
    rig.repair()
    spoil_all(rig, "records")
    assert "80 records were read again" in rig.repair()


@pytest.mark.parametrize("kind", ["records", "dead letters"])
def test_dead_letters_that_the_config_now_takes_are_learned_once(rig, kind):
    rig.restart(schema={"required": ["country"]})
    records = [r | {"country": "GB" if at % 4 else None} for at, r in enumerate(by_cards(range(3)))]
    rig.feed(records)
    rig.restart(schema={"required": []})
    if kind == "records":
        replay_dead_letters(rig.config)
    spoil_all(rig, kind)
    rig.repair()
    rig.feed_hours([3])
    assert (rig.learned(), rig.state.tally.counts.duplicate) == (truth(records), 0)
    assert rig.logs.ingest.state.counts["landed"] == 160


def test_landed_records_that_the_config_now_rejects_become_dead_letters(rig):
    rig.land(0, by_cards([0]))
    rig.restart(schema={"required": ["country"]})
    spoil_all(rig, "records")
    rig.repair()
    counts = rig.logs.ingest.state.counts
    assert (len(rig.dead_letters()), counts["dead_letter"], counts["landed"]) == (40, 40, 0)


def test_deleting_the_index_forgets_no_id_whose_row_has_gone(rig):
    rig.restart(window={"label_horizon": "1h"}, training={"reservoir_rows": 5})
    rig.feed_hours(range(6))
    assert min(listed.earliest for listed in files(rig)["records"]) > rig.commits[0].plan.window.end
    rig.store.delete(rig.store.list("index"))
    rig.repair()
    rig.feed([*by_cards([0]), *by_cards([6])])
    assert rig.state.tally.counts.duplicate == 40
