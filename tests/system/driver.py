"""Sets a sequence up, and takes the trainer and the plain model through it side by side."""

import os
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import initialize

from streamtrain.learning import step
from streamtrain.learning.label_check import LabelCheckResult
from streamtrain.records.times import iso
from streamtrain.serving.follower import Follower
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.store.commits.entries import WindowCommitted
from streamtrain.store.commits.measurements import LabelCheck
from streamtrain.store.logs import StoreLogs
from tests.features.plain import Following
from tests.kills import killed_after
from tests.payments import LENIENT
from tests.rig import Rig
from tests.system.plain_model import COSTS, DELAY, GRACE, HORIZON, PlainModel, served_score
from tests.system.setting import (
    AGGREGATES,
    DEVICE_FIELDS,
    DEVICE_NAMES,
    NO_KILL,
    RECENT_HOURS,
    STREAMS,
    VERDICTS,
    device_of,
    hour_of,
    instant,
    one_of,
)
from tests.topics import ListedTopics
from tests.traces import Traces


class Driver:
    @initialize(unlabelled=st.sampled_from(["negative", "drop"]))
    def start(self, unlabelled):
        self.folder = tempfile.TemporaryDirectory()
        self.patch = pytest.MonkeyPatch()
        self.model = PlainModel(0 if unlabelled == "negative" else None)
        self.topics = ListedTopics(self.patch)
        # By topic, what the model learns once the records that wait there have landed.
        self.on_landing = {"t": [], "labels": [], "reviews": [], "answers": [], "logins": []}
        self.hour = self.commits_seen = 0
        self.holds = False
        self.device = DEVICE_NAMES[0], DEVICE_FIELDS[0]
        self.answered = set()
        # Rejected payments, each with its label if a mended config would accept it.
        self.mendable = {}
        # Erased payments to which no kept row led from their card.
        self.untraceable = set()
        self.has_lost_ids = False
        # Windows this small are never implausible, so the test says which to hold.
        held = LabelCheckResult(LabelCheck(1, 1, 0, 0, "high"), is_held=True)
        self.patch.setattr(step, "admit", lambda *_: held if self.holds else LabelCheckResult())
        self.patch.setattr("streamtrain.store.retention.FILES_MERGED", 3)
        self.patch.setattr("streamtrain.store.retention.LEAST_MERGED_ON_CLOSING", 2)
        self.patch.setattr("streamtrain.store.retention._PERIODS_A_LIFETIME", 2)
        self.patch.setattr("streamtrain.config.settings.LABEL_GRACE", timedelta(hours=GRACE))
        self.patch.setattr("streamtrain.maintenance.erase.now", lambda: self.wall_clock)
        self.patch.setattr("streamtrain.features.aggregates.report_checkpoint.LEAST_LABELS", 1)
        self.patch.setattr(os, "fsync", lambda _: None)
        self.rig = Rig(
            Path(self.folder.name),
            labels=[
                {"name": "reviews", "topic": "reviews", "field": "verdict", "values": VERDICTS},
                {"name": "disputes", "topic": "labels"},
            ],
            schema={
                "features": ["amount", "card"],
                "categorical": ["card"],
                "outcome_observed": "approved",
                "amount": "amount",
                "served_score": "served",
                "entities": self.entities(*self.device),
                "required": ["country"],
            },
            window={
                "label_delay": f"{DELAY}h",
                "label_horizon": f"{HORIZON}h",
                "unlabelled": unlabelled,
            },
            training={"reservoir_rows": "all", "cold": {"num_round": 1}, "warm": {"num_round": 1}},
            gate=LENIENT,
            streams=STREAMS,
            activity={"aggregates": [each | {"by": "card"} for each in AGGREGATES[::2]]},
            decision={"costs": COSTS},
        )
        self.start_a_server()
        self.traces = Traces(self.rig.config.store)
        of_cards = replace(self.rig.config.schema, entities={"card": ["card"]})
        self.server = Following(self.rig.store, replace(self.rig.config, schema=of_cards))
        self.maybe_not_in_event_log, self.maybe_lost_figures = set(), set()
        self.rule_reads_the_device = False
        self.aggregates, self.lag = AGGREGATES[::2], 5
        for _ in range(3):
            self.an_hour_passes(holds=False, kill=NO_KILL)

    def entities(self, device_name, device_field):
        return {"card": ["card"], device_name: [device_field]}

    def start_a_server(self):
        self.follower = Follower(self.rig.store, self.rig.config, ServerMetrics("payments"))
        self.patch.setattr(self.follower, "_swap_to_live", lambda: None)  # no model is asked

    def teardown(self):
        if not hasattr(self, "patch"):
            return
        try:
            self.an_hour_passes(holds=False, kill=NO_KILL)
            self.check_the_store()
            self.check_the_index_follows_from_the_facts()
            afresh, logs = StoreLogs(self.rig.store), self.rig.logs
            assert (afresh.commits.state, afresh.ingest.state) == (
                logs.commits.state,
                logs.ingest.state,
            )
        finally:
            self.patch.undo()
            self.folder.cleanup()

    # What is sent waits in its topic until it is ingested.

    @property
    def wall_clock(self):
        return instant(self.hour - 0.1)

    def record(self, name, label):
        payment = self.model.payments[name]
        return {
            "payment_id": name,
            "time": iso(instant(payment.hour + 0.5)),
            "card": payment.card,
            self.device[1]: device_of(payment.card),
            "amount": len(name),
            "country": "GB",
            "served": served_score(name),
            "approved": payment.is_observed,
            "fraud": label,
        }

    def send(self, topic, record, on_landing):
        self.topics.send(topic, record, self.wall_clock)
        self.on_landing[topic].append(on_landing)

    def send_copy(self, name, label):
        copies = self.model.payments[name].copies
        self.send("t", self.record(name, label), lambda: copies.append(label))

    def send_label(self, name, label):
        report, reports = (self.hour - 0.5, label), self.model.payments[name].reports
        record = {"payment_id": name, "fraud": label, "reported_at": iso(instant(report[0]))}
        self.send("labels", record, lambda: reports.append(report))

    def ingest(self, kill=NO_KILL, meanwhile=lambda: None):
        for topic, effects in self.on_landing.items():
            self.surviving(
                kill, lambda t=topic: self.rig.land_sent(self.topics.unread(self.rig, t), meanwhile)
            )
            while effects:
                effects.pop(0)()

    def surviving(self, kill, work):
        with killed_after(kill):
            return work()
        event("killed")
        self.rig.restart()
        return work()

    def work(self, kill=NO_KILL):
        self.surviving(kill, self.rig.work)
        entries = list(self.rig.logs.commits.read(self.commits_seen, look_for_holes=False))
        self.commits_seen += len(entries)
        commits = [each.entry for each in entries if isinstance(each.entry, WindowCommitted)]
        for commit in commits:
            version = commit.version and commit.version.number
            self.model.step(hour_of(commit.plan.window.start), self.holds, version)
        if commits:
            counts = self.rig.state.tally.counts
            self.model.agrees_with(self.rig.learned())
            unmatched = counts.unmatched_labels - counts.matched_labels
            assert self.has_lost_ids or unmatched == len(self.model.unmatched)
        self.model.restate()
        self.check_figures_equal_those_from_scratch()

    def recent(self, pick, has_landed=False):
        names = [
            name
            for name, p in self.model.payments.items()
            if p.hour >= self.hour - RECENT_HOURS
            and not p.is_rejected
            and name not in self.mendable
            if p.copies or not has_landed
        ]
        return one_of(names, pick)
