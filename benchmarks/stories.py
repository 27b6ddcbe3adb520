"""Seeded payments with their whole story: logins, decisions, answers, reviews and disputes."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.disputes import HOUR, START, Disputes, as_json, settings
from benchmarks.results import write_config
from benchmarks.trainers import send_records
from streamtrain.config.settings import Config
from streamtrain.records.times import SECOND, iso

CARDS = 5000
BROKER_SETTINGS = {"log.retention.ms": "-1"}
"""Kafka would delete the records that are stamped with the simulated time."""
# A label's age counts from its Kafka timestamp, so one that is stamped today would never expire.
# Answers and decisions give outcomes, which are kept with the labels.
_TOPICS_WITH_LABELS = ("disputes", "reviews", "answers", "decisions")
_STREAMS = [
    {
        "name": "answers",
        "topic": "answers",
        "payment": "id",
        "outcome_observed": 'status == "approved"',
    },
    {"name": "logins", "topic": "logins", "entities": {"card": "card"}},
]
_AGGREGATES = [
    {
        "name": "declines_1d",
        "stream": "answers",
        "by": "card",
        "where": 'status == "declined"',
        "op": "count",
        "over": "1d",
    },
    {
        "name": "failed_logins_1h",
        "stream": "logins",
        "by": "card",
        "where": 'kind == "failed"',
        "op": "count",
        "over": "1h",
    },
]


def story_config(folder: Path, broker: str, delay_hours: int, horizon_hours: int) -> Path:
    given = settings(broker, "payments", delay_hours, horizon_hours)
    del given["kafka"]["label_topic"], given["schema"]["label"], given["schema"]["label_time"]
    given["kafka"]["decision_topic"] = "decisions"
    given["schema"]["entities"] = {"card": ["card"]}
    reviews = {"time": "at", "field": "verdict", "values": {"cleared": 0, "fraud": 1}}
    feeds = [
        {"name": "disputes", "topic": "disputes", "time": "reported_at", "field": "label"},
        {"name": "reviews", "topic": "reviews", **reviews},
    ]
    return write_config(
        folder, labels=feeds, streams=_STREAMS, activity={"aggregates": _AGGREGATES}, **given
    )


class Stories(Disputes):
    records = 0
    """Sent so far, to all topics."""

    def send(self, config: Config, hours: int = 1) -> None:
        rows, reports = map(pd.concat, zip(*(self.next_hour() for _ in range(hours)), strict=True))
        rows = rows.assign(card=[int(each, 16) % CARDS for each in rows.id])
        topics = {
            "disputes": reports,
            "reviews": _reviews(rows),
            "logins": _logins(rows),
            "answers": _answers(rows),
            "decisions": _decisions(rows),
            # Last, since these mature the windows.
            "payments": rows,
        }
        simulated_now_ms = (START + self.hour * HOUR) // 1000
        for topic, records in topics.items():
            stamp = simulated_now_ms if topic in _TOPICS_WITH_LABELS else None
            send_records(config, as_json(records), topic=topic, sent_at_ms=stamp)
            self.records += len(records)


def _reviews(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["id"]].assign(at=rows.time + HOUR // 60, verdict="cleared")[::200]


def _logins(rows: pd.DataFrame) -> pd.DataFrame:
    kinds = np.where(rows.f1 > 1, "failed", "passed")
    return rows[["card"]].assign(time=rows.time - 30 * SECOND, kind=kinds)[::4]


def _answers(rows: pd.DataFrame) -> pd.DataFrame:
    statuses = np.where(rows.f2 > 1.5, "declined", "approved")
    return rows[["id"]].assign(time=rows.time + SECOND, status=statuses)


def _decisions(rows: pd.DataFrame) -> pd.DataFrame:
    """As servers write them, for half of the payments. The trainer has to judge the rest."""
    rows = rows[::2]
    is_blocked = rows.f3 > 2
    return rows[["id"]].assign(
        time=[iso(time) for time in rows.time],
        version=1,
        score=np.where(is_blocked, 0.9, 0.1),
        decided_by="model",
        action=np.where(is_blocked, "block", "allow"),
        pass_chance=np.where(is_blocked, 0.0, 1.0),
    )
