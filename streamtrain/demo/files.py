"""Writes the tutorial's three files of simulated payments: `python -m streamtrain.demo.files`."""

import sys
from itertools import chain

import pandas as pd

from streamtrain.demo import simulator

_HOURS, _PAYMENTS_AN_HOUR, _HOURS_BETWEEN_BURSTS = 24, 1500, 3


def write_files() -> None:
    """They end in a burst of card testing, which nobody has disputed yet."""
    payments = [*chain(*map(_simulate, range(_HOURS)))]
    going_on = [payment | {"fraud": 0} for payment in simulator.burst(_HOURS - 1, 59)]
    simulated = simulator.with_report_times(simulator.with_statuses(payments + going_on))
    simulated.sort(key=lambda payment: str(payment["time"]))
    rows = pd.DataFrame(simulated)
    files = {
        "payments.csv": rows.drop(columns=["status", "fraud", "reported_at"]),
        "answers.csv": pd.DataFrame(map(simulator.answer_to, simulated)),
        "disputes.csv": rows[rows.fraud == 1][["payment_id", "reported_at"]],
    }
    for name, table in files.items():
        table.to_csv(name, index=False, mode="x")


def _simulate(hour: int) -> list[simulator.Payment]:
    thieves = simulator.STOLEN_CARDS if hour < _HOURS / 2 else simulator.CARD_TESTING
    payments = simulator.simulate_hour(hour, _PAYMENTS_AN_HOUR, thieves)
    burst = simulator.burst(hour, 20) if hour % _HOURS_BETWEEN_BURSTS == 1 else []
    return simulator.at_terminals(payments, hour) + burst


if __name__ == "__main__":
    try:
        write_files()
    except FileExistsError as error:
        sys.exit(f"error: {error.filename} exists: run this in an empty folder")
