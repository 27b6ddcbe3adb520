"""Payments by made-up cards, and a rig whose topics a repair can read again."""

from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.times import iso, now
from tests.payments import FIRST_HOUR, HOUR, LENIENT
from tests.rig import Rig, overlaid
from tests.topics import ListedTopics
from tests.traces import Traces, ids_of_dead_letters

SCHEMA = {
    "features": ["amount", "card"],
    "categorical": ["card"],
    "entities": {"card": ["card"]},
}


def card(number):
    return f"4000{number:012}"


def by_cards(hours, count=40):
    """Cards 0 to 9 pay in turn, and every payment of card 0 is a fraud."""
    return [
        {
            "payment_id": f"p{hour}-{at}",
            "time": iso(FIRST_HOUR + hour * HOUR + at * HOUR // count),
            "card": card(at % 10),
            "amount": at % 7 + 50 * (at % 10 == 0),
            "fraud": int(at % 10 == 0),
        }
        for hour in hours
        for at in range(count)
    ]


def rejected(name, **fields):
    return by_cards([0], 1)[0] | {"payment_id": name, "amount": "a lot"} | fields


class CardRig(Rig):
    def __init__(self, folder, patch, **changes):
        settings = {
            "schema": SCHEMA,
            "window": {"label_delay": "0s"},
            "training": {"cold": {"num_round": 2}, "warm": {"num_round": 1}},
            "gate": LENIENT,
        }
        super().__init__(folder, **overlaid(settings, changes))
        self.topics, self.traces = ListedTopics(patch), Traces(self.config.store)

    def land(self, partition, records, topic="t", meanwhile=lambda: None):
        for record in records:
            self.topics.send(topic, record, now())
        self.land_sent(self.topics.unread(self, topic), meanwhile)

    def feed_hours(self, hours):
        for hour in hours:
            self.feed(by_cards([hour]))

    def erase(self, *ids, cards=()):
        said = erase_records(self.config, ids, [f"card={card(number)}" for number in cards], "")
        self.work()
        return " ".join(said)

    def repair(self):
        notes = repair_store(self.config, examine(self.store))
        assert examine(self.store).faults() == []
        self.restart()
        return "; ".join(notes)

    def spoil(self, *files):
        for file in files:
            (self.config.store / file.path).write_bytes(b"damaged")

    def dead_letters(self):
        tables = (self.store.read_table(f.file) for f in self.logs.ingest.refresh().dead_letters)
        return sorted(name for table in tables for name in ids_of_dead_letters(table))

    def files_with_card(self, number):
        return self.traces.with_any([card(number).encode()])
