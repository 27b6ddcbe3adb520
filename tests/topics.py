"""Topics in lists, for tests of the store's logic that repair it thousands of times.

tests/maintenance/test_verify.py and test_repair.py repair from a real broker.
"""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from connectors.kafka.admin import Topic
from streamtrain.ingest import rereading
from streamtrain.records.json_text import encode_json

_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)


class ListedTopics:
    def __init__(self, patch):
        self.records = defaultdict(list)
        patch.setattr(rereading, "fetch_topics", self._describe)
        patch.setattr(rereading, "read_range", self._read)

    def send(self, topic, record, at):
        place = {"topic": topic, "partition": 0, "offset": len(self.records[topic])}
        timestamp = _EPOCH + at // 1000 * _MILLISECOND
        self.records[topic].append(place | {"timestamp": timestamp, "value": encode_json(record)})

    def unread(self, rig, topic):
        return self.records[topic][rig.logs.ingest.refresh().progress(topic).offsets.get(0, 0) :]

    def _describe(self, _):
        return {name: Topic(None, {0: 0}, {0: len(own)}) for name, own in self.records.items()}

    def _read(self, _access, topic, _partition, start, end):
        yield [
            SimpleNamespace(
                **sent | {"timestamp": (sent["timestamp"] - _EPOCH) // _MILLISECOND, "headers": []}
            )
            for sent in self.records[topic][start:end]
        ]
