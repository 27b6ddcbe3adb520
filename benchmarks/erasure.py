"""What it costs to erase one card, among 100,000 and among 10 million.

python -m benchmarks.erasure
"""

import os
import tempfile
from collections import defaultdict
from pathlib import Path

import structlog

from benchmarks.activity import START, Side, card_config
from benchmarks.disputes import HOUR
from benchmarks.remembered_ids import cost_of
from benchmarks.results import Figures
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.erasure import Eraser
from streamtrain.records.schema import Schema
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.workers import Workers

CARDS = {"100,000 cards": 100_000, "10 million cards": 10_000_000}
ERASURES = 7


def erase(side: Side, card: int) -> tuple[float, float]:
    """Nothing has landed, so all of the work is activity's."""
    logs, config = side.logs, side.config
    trainer = logs.announce(TrainerStarted.of(config), "payments")
    erase_records(config, [], [f"card={card}"], "")
    logs.refresh()
    before = _payments(side)
    eraser = Eraser(config, logs, Workers(logs.store, HOUR, Schema.of(config)), trainer)
    cost = cost_of(eraser.run)
    assert _payments(side) == before - 1
    return cost


def _payments(side: Side) -> int:
    files = side.logs.ingest.refresh().catalog.activity.files
    return sum(listed.rows for listed in files if listed.kind == "payments" and not listed.by)


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with tempfile.TemporaryDirectory() as scratch, Figures("erasure") as figures:
        os.environ["STREAMTRAIN_CACHE_DIR"] = str(Path(scratch, "cache"))
        sides = {
            name: Side(card_config(Path(scratch, str(cards)), cards), cards)
            for name, cards in CARDS.items()
        }
        for each in sides.values():
            each.seed()
            each.publisher.checkpoint(START + HOUR)
        seconds, megabytes = defaultdict(list), defaultdict(list)
        for number in range(ERASURES):
            for name, each in sides.items():
                cpu, read = erase(each, (2 * number + 1) * each.cards // (2 * ERASURES))
                seconds[name].append(cpu)
                megabytes[name].append(read)
        figures.compare("CPU seconds to erase one card", seconds)
        figures.compare("MB read", megabytes)
