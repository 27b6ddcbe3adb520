"""Seeded hours of payments with no labels, and a feed that reports their frauds late."""

import heapq

import numpy as np
import pandas as pd

from benchmarks.synthetic import feature_names, matrix_and_labels
from benchmarks.trainers import send_records
from streamtrain.config.settings import Config

START, HOUR = 1_704_067_200_000_000, 3_600_000_000
PER_HOUR = 2000
FEATURES = feature_names(12)


def settings(broker: str, topic: str, delay_hours: int, horizon_hours: int) -> dict[str, dict]:
    return {
        "kafka": {
            "bootstrap_servers": broker,
            "topic": topic,
            "label_topic": f"{topic}-labels",
            "batch_interval": "200ms",
        },
        "schema": {
            "id": "id",
            "time": "time",
            "time_unit": "us",
            "label": "label",
            "label_time": "reported_at",
            "features": FEATURES,
        },
        "window": {
            "size": "1h",
            "label_delay": f"{delay_hours}h",
            "label_horizon": f"{horizon_hours}h",
            "unlabelled": "negative",
        },
        # Both classes fill this within a few dozen windows.
        "training": {"reservoir_rows": 2000},
    }


class Disputes:
    """About a sixth of the frauds are reported after `delay_hours`, whatever that is."""

    def __init__(self, delay_hours: int) -> None:
        self.hour, self._median, self._due = 0, (delay_hours + 0.5) * HOUR / 2, []

    def next_hour(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The hour's payments, and the frauds that are reported during it."""
        random = np.random.default_rng(self.hour)
        matrix, labels = matrix_and_labels(PER_HOUR, len(FEATURES), seed=self.hour)
        rows = pd.DataFrame(matrix.astype(float).round(4), columns=FEATURES)
        rows["id"] = [f"{number:016x}" for number in random.integers(2**63, size=PER_HOUR)]
        rows["time"] = START + self.hour * HOUR + np.sort(random.integers(HOUR, size=PER_HOUR))
        frauds = rows[(labels == 1) & (matrix[:, 11] > 0.7)]
        delays = random.lognormal(np.log(self._median), 0.7, len(frauds)).astype(np.int64)
        for report in zip(frauds.time + delays, frauds.id, strict=True):
            heapq.heappush(self._due, report)
        self.hour, reports = self.hour + 1, []
        while self._due and self._due[0][0] < START + self.hour * HOUR:
            reports.append(heapq.heappop(self._due))
        return rows, pd.DataFrame(reports, columns=["reported_at", "id"]).assign(label=1)

    def send(self, config: Config, hours: int = 1) -> None:
        rows, reports = map(pd.concat, zip(*(self.next_hour() for _ in range(hours)), strict=True))
        send_records(config, as_json(reports), topic=config.kafka.label_topic)
        send_records(config, as_json(rows))


def as_json(rows: pd.DataFrame) -> list[bytes]:
    return rows.to_json(orient="records", lines=True).encode().split() if len(rows) else []
