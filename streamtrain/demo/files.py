"""Writes the tutorial's two files of simulated payments: `python -m streamtrain.demo.files`."""

import sys
from itertools import chain

import pandas as pd

from streamtrain.demo.simulator import CARD_TESTING, STOLEN_CARDS, simulate_hour, with_report_times

_HOURS, _PAYMENTS_AN_HOUR = 24, 1000


def write_files() -> None:
    hours = (
        simulate_hour(hour, _PAYMENTS_AN_HOUR, CARD_TESTING if hour >= _HOURS / 2 else STOLEN_CARDS)
        for hour in range(_HOURS)
    )
    rows = pd.DataFrame(with_report_times([*chain(*hours)]))
    rows.drop(columns=["fraud", "reported_at"]).to_csv("payments.csv", index=False, mode="x")
    rows[rows.fraud == 1][["payment_id", "reported_at"]].to_csv(
        "disputes.csv", index=False, mode="x"
    )


if __name__ == "__main__":
    try:
        write_files()
    except FileExistsError as error:
        sys.exit(f"error: {error.filename} exists: run this in an empty folder")
