"""Sends one window at a time, and shows what the loop makes of each."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from connectors.errors import StreamtrainError
from connectors.jars import ensure_jars
from connectors.kafka.producer import Producer
from streamtrain.backtest.report.page import render_report
from streamtrain.backtest.run import run_backtest
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.boosting.model import Model
from streamtrain.config.settings import Config
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.decisions.surges import NamedSurge
from streamtrain.demo import simulator
from streamtrain.demo.display import Burst, Display, HourResult, StoppedSurge
from streamtrain.demo.folder import ANSWERS, PAYMENTS, REPORT, demo_folder
from streamtrain.demo.services import LABEL_DELAY_WINDOWS, Services, running_services
from streamtrain.demo.traffic import TrafficClient, ask
from streamtrain.records.files.options import FileOptions
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import WindowCommitted
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.rules import change_rule
from streamtrain.trainer.surge_watch import recent_surges

WINDOWS = 24
CHANGE_AT = WINDOWS // 2
PAYMENTS_PER_WINDOW = 6000

_HOURS_BETWEEN_BURSTS = 3
_LABEL_KEYS = ("fraud", "reported_at")
_KNOWN_LATER = ("status", *_LABEL_KEYS)
_ANSWERS_TOPIC = simulator.ANSWERS["topic"]
_REVIEW_RULE = WrittenRule("doubtful", "score > 0.1 && score < 0.5 && amount > 50", "review")


def run_demo(chosen_folder: Path | None) -> None:
    began, display = time.monotonic(), Display(CHANGE_AT)
    ensure_jars("spark")
    ensure_jars("broker")
    # A window matures when later records arrive, so more are sent than are shown.
    hours = [_simulate(hour) for hour in range(WINDOWS + LABEL_DELAY_WINDOWS + 1)]
    with demo_folder(chosen_folder) as folder:
        _write_files(folder, list(chain(*hours)))
        with display.busy("Starting Kafka") as say, running_services(folder) as services:
            try:
                display.introduce(services.config, PAYMENTS_PER_WINDOW)
                say("Starting Spark")
                with TrafficClient(services.config.serving, hours[0]) as traffic:
                    for result in _stream(hours, services, traffic):
                        display.show(result)
                        say(f"{traffic.answered:,} requests answered, {traffic.failed} failed")
                    at_terminals = _ask_at_terminals(services.config)
                    say("Sending a burst of card testing")
                    burst = _send_a_burst(services.config, len(hours) - 1)
                    stopped = _block_the_surge(services, len(hours) - 1)
            finally:
                say("Stopping the server, the trainer and Kafka")
        _write_report(folder, services.config)
        display.summarise(traffic, at_terminals, burst, stopped, time.monotonic() - began)
        display.suggest(folder, services.config)


def _simulate(hour: int) -> list[simulator.Payment]:
    thieves = simulator.STOLEN_CARDS if hour < CHANGE_AT else simulator.CARD_TESTING
    payments = simulator.simulate_hour(hour, PAYMENTS_PER_WINDOW, thieves)
    payments = simulator.at_terminals(payments, hour)
    if hour % _HOURS_BETWEEN_BURSTS == 1 and hour < WINDOWS:
        payments = sorted(payments + simulator.burst(hour, 20), key=lambda p: str(p["time"]))
    return simulator.with_report_times(simulator.with_statuses(payments, hour), seed=hour)


def _write_files(folder: Path, payments: list[simulator.Payment]) -> None:
    pq.write_table(pa.Table.from_pylist(payments).drop_columns("status"), folder / PAYMENTS)
    pq.write_table(pa.Table.from_pylist(list(map(simulator.answer_to, payments))), folder / ANSWERS)


def _as_asked(payment: simulator.Payment) -> simulator.Payment:
    return {key: value for key, value in payment.items() if key not in _KNOWN_LATER}


def _send_a_burst(config: Config, hour: int) -> Burst:
    """In real time and with no label. Each payment is scored, and then goes on the topic."""
    kafka, scores = config.require_kafka(), []
    access = kafka.access()
    with Producer(access, kafka.topic) as topic, Producer(access, _ANSWERS_TOPIC) as answers:
        for payment in simulator.with_statuses(simulator.burst(hour, 59), hour):
            scores += _scores(config, [_as_asked(payment)])
            topic.send(json.dumps(_as_asked(payment)).encode())
            answers.send(json.dumps(simulator.answer_to(payment)).encode())
            time.sleep(simulator.BURST_GAP.total_seconds())
    [answer] = _answers(config, [_as_asked(payment)], "?columns=true")
    return Burst(scores, answer["columns"][f"activity.terminal.{simulator.DECLINES['name']}"])


def _block_the_surge(services: Services, hour: int) -> StoppedSurge:
    """As an operator would, with `status` and `block`."""
    config, payments = services.config, simulator.burst(hour, 59)
    logs, ids = StoreLogs(open_store(config.store)), {each["payment_id"] for each in payments}

    def named() -> list[NamedSurge]:
        return [each for each in logs.reading(recent_surges) if ids.intersection(each.examples)]

    services.wait_until(named)
    [surge, *_], began = named(), time.monotonic()
    change_list(config, ChosenKeys(surge.entity, surge.examples[0]), "block", "1d", "card testing")
    services.wait_until(lambda: _answers(config, payments[:1])[0].get("action") == "block")
    return StoppedSurge(surge, time.monotonic() - began, _answers(config, payments[:1])[0])


def _scores(config: Config, payments: list[simulator.Payment]) -> list[float]:
    return [answer["score"] for answer in _answers(config, payments)]


def _answers(
    config: Config, payments: list[simulator.Payment], query: str = ""
) -> list[dict[str, Any]]:
    if (answers := ask(f"{config.serving.host}:{config.serving.port}", payments, query)) is None:
        raise StreamtrainError("the server did not answer: see serve.log in the demo's folder")
    return answers


def _ask_at_terminals(config: Config) -> dict[str, float]:
    """One ordinary payment's score at a terminal that has been compromised, and at a clean one."""
    terminals = (simulator.compromised_terminals(WINDOWS)[0], "T1")
    payment = {
        "time": (simulator.START + timedelta(hours=WINDOWS + LABEL_DELAY_WINDOWS + 1)).isoformat(),
        "amount": 30,
        "merchant": "grocery",
        "online": False,
        "km_from_home": 3,
        "recent_payments": 1,
    }
    scores = _scores(config, [payment | {"terminal": at} for at in terminals])
    return dict(zip(terminals, scores, strict=True))


def _stream(
    hours: list[list[simulator.Payment]], services: Services, traffic: TrafficClient
) -> Iterator[HourResult]:
    store = open_store(services.config.store)
    registry = CommitLog(store)
    first_model: Model | None = None
    for sent in _send_by_the_hour(hours, services.config):
        if (hour := sent - LABEL_DELAY_WINDOWS - 1) < 0:
            continue
        commit = _await_commit(services, registry, traffic, windows=hour + 1)
        frozen_auc = _auc(first_model, hours[hour]) if first_model and commit.scored_by else None
        yield HourResult(hour, commit, frozen_auc, traffic.version)
        if hour == CHANGE_AT:
            _send_the_doubtful_to_review(services.config)
        if first_model is None and commit.version:
            first_model = read_model(store, commit.version)


def _send_the_doubtful_to_review(config: Config) -> None:
    """So that the console has a rule and a queue to show."""
    [rule] = checked_rules([_REVIEW_RULE], config)
    change_rule(config, rule.name, rule, seen="", note="the thieves have changed their ways")


def _send_by_the_hour(hours: list[list[simulator.Payment]], config: Config) -> Iterator[int]:
    """The issuer's answers and the fraud reports each have a topic of their own."""
    kafka, reports = config.require_kafka(), defaultdict(list)
    access = kafka.access()
    with (
        Producer(access, kafka.topic) as payments,
        Producer(access, _ANSWERS_TOPIC) as answers,
        Producer(access, config.label_topics[0]) as labels,
    ):
        for hour, batch in enumerate(hours):
            for payment in batch:
                if reported_at := payment["reported_at"]:
                    due = (datetime.fromisoformat(str(reported_at)) - simulator.START) // timedelta(
                        hours=1
                    )
                    reports[due].append({key: payment[key] for key in ("payment_id", *_LABEL_KEYS)})
            for report in sorted(reports.pop(hour, []), key=lambda r: str(r["reported_at"])):
                labels.send(json.dumps(report).encode())
            labels.flush()
            for payment in batch:
                answers.send(json.dumps(simulator.answer_to(payment)).encode())
            answers.flush()
            for payment in batch:
                payments.send(json.dumps(_as_asked(payment)).encode())
            payments.flush()
            yield hour


def _write_report(folder: Path, config: Config) -> None:
    events = [(None, folder / ANSWERS)]
    records = FileOptions().records(folder / PAYMENTS, Schema.of(config), events=events)
    result = run_backtest(records, config, ["incremental", "frozen"]).result
    (folder / REPORT).write_text(render_report(result), "utf-8")


def _await_commit(
    services: Services, registry: CommitLog, traffic: TrafficClient, windows: int
) -> WindowCommitted:
    """Returns once the server answers with the version, if any, that the window gave."""
    services.wait_until(lambda: registry.refresh().progress.windows >= windows)
    commit, live = registry.state.progress.last_commit, registry.state.live
    assert commit is not None
    services.wait_until(lambda: live is None or traffic.version == live.number)
    return commit


def _auc(model: Model, payments: list[simulator.Payment]) -> float | None:
    """The model is given no activity, which would keep it up to date in part."""
    schema = model.encoding.schema
    payments = [payment for payment in payments if payment["status"] == "approved"]
    rows = list(map(RecordParser(schema).features, payments))
    is_fraud = np.array([payment["fraud"] == 1 for payment in payments])
    return ScoreHistogram.of(model.score(model.encoding.encode_values(rows)), is_fraud).auc()
