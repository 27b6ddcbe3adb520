"""What an idle server asks of a bucket, which charges for each request."""

import time

from streamtrain.serving.follower import Follower
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.store.backends import FolderStore, ObjectStore
from tests.features.story import story, story_rig, tell

LISTING = 12.5
"""What one costs on S3, in reads."""


class Bucket(FolderStore):
    poll_seconds = ObjectStore.poll_seconds
    idle_poll_seconds = ObjectStore.idle_poll_seconds
    in_place_seconds = ObjectStore.in_place_seconds


class Server:
    """On a clock that only its own waiting moves."""

    def __init__(self, rig, patch):
        self.now, self.reads = 0.0, 0
        patch.setattr(time, "monotonic", lambda: self.now)
        for name, cost in {
            "find": 1,
            "get_ranges": 1,
            "list": LISTING,
            "first_after": LISTING,
        }.items():
            patch.setattr(Bucket, name, self._counted(getattr(FolderStore, name), cost))
        self.follower = Follower(Bucket(rig.config.store), rig.config, ServerMetrics("test"))

    def run(self, seconds):
        """Gives the cost in reads."""
        self._until, before = self.now + seconds, self.reads
        self.follower.follow(self)
        return self.reads - before

    def wait(self, seconds):
        self.now += seconds
        return self.now > self._until

    def _counted(self, method, cost):
        def counted(*given):
            self.reads += cost
            return method(*given)

        return counted


def test_idle_server_asks_under_a_tenth_of_eight_a_second_and_wakes_for_a_request(
    tmp_path, monkeypatch
):
    rig = story_rig(tmp_path, range(3))
    server = Server(rig, monkeypatch)
    server.run(60)
    assert server.run(3600) < 0.7 * 3600

    version = server.follower.scorer.version.number
    tell(rig, story([3]))
    server.run(2)
    assert server.follower.scorer.version.number > version

    server.run(61)
    rig.land(0, story([4], count=5)["t"])
    rig.publisher.publish()
    server.follower.polling.note_work()
    server.run(0.5)
    assert server.follower.served.activity.state == rig.logs.ingest.state.catalog.activity
