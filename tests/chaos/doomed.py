"""The streamtrain command, which sends SIGKILL to itself and all it started at a chosen moment.

DOOM is "place:count:seconds": that long after it has come to the place so many times.
"""

import os
import threading
from contextlib import suppress

import psutil

from streamtrain.__main__ import main
from streamtrain.boosting.engines.spark import SparkEngine
from streamtrain.ingest.query import IngestQuery
from streamtrain.store.backends import Store

PLACE, COUNT, SECONDS = os.environ["DOOM"].split(":")
visits = []


def die():
    for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def visit(place):
    visits.append(place)
    if place == PLACE and visits.count(place) == int(COUNT):
        if not float(SECONDS):
            die()
        threading.Timer(float(SECONDS), die).start()


def watch(owner, method, place_of):
    real = getattr(owner, method)

    def watched(self, *arguments):
        visit(f"before {place_of(*arguments)}")
        result = real(self, *arguments)
        visit(f"after {place_of(*arguments)}")
        return result

    setattr(owner, method, watched)


watch(IngestQuery, "_land", lambda *_: "landing")
watch(SparkEngine, "fit", lambda *_: "fitting")
watch(Store, "create", lambda path, _: path.partition("/")[0])
main()
