"""Analysts in a real browser, on a broker, a trainer on Spark, a server and the console command."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pyarrow as pa
import pytest

from connectors.kafka.admin import ensure_topics
from connectors.ports import free_port
from connectors.processes import child_process
from streamtrain.config.loading import load_config
from streamtrain.records.times import iso
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from tests.commands import COMMAND
from tests.console import world
from tests.console.browsing import (
    SIGN_IN,
    chromium_browser,
    follow,
    new_page,
    press,
    rows_of,
    search,
    text_of,
)
from tests.payments import FIRST_HOUR, HOUR, write_config
from tests.rig import overlaid
from tests.servers import serving
from tests.services import fetched
from tests.streaming import send, training, wait_until

TOPICS = {name: f"console-{name}" for name in ("t", "answers", "logins", "disputes", "reviews")}


class System(SimpleNamespace):
    def tell(self, topics):
        for name in sorted(topics):
            send(self.config, topics[name], topic=TOPICS[name])

    def answer(self, **fields):
        self.server.follower.poll()
        answer = self.server.post("/predict", world.asking(**fields))[1]
        return answer["action"], answer["decided_by"]

    def until(self, is_done):
        wait_until(is_done, self.trainer)

    def until_shown(self, page, path, text):
        def is_shown():
            page.goto(path)
            return text in text_of(page)

        self.until(is_shown)

    @property
    def state(self):
        return self.logs.commits.refresh()


@pytest.fixture(scope="module")
def system(broker, spark, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("console"), free_port()
    kafka = {"bootstrap_servers": broker, "topic": TOPICS["t"], "batch_interval": "200ms"}
    changes = {
        "kafka": kafka | {"decision_topic": "console-decisions"},
        "schema": {"label_time": "reported_at"},
        "console": SIGN_IN,
    }
    for section in ("streams", "labels"):
        changes[section] = [
            own | {"topic": TOPICS[own["topic"]]} for own in world.SETTINGS[section]
        ]
    path = write_config(folder, **overlaid(world.SETTINGS, changes))
    config = load_config(path, {})
    ensure_topics(config.kafka.access(), config.topics)
    system = System(config=config, url=f"http://127.0.0.1:{port}", log=folder / "console.log")
    system.logs = StoreLogs(open_store(config.store))
    for topics in (*map(world.hour_of, range(world.HOURS)), world.burst()):
        system.tell(topics)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamtrain.learning.monitoring.monitor._LEAST_REST_SECONDS", 1)
        command = [*COMMAND, "console", "-c", str(path), "--port", str(port)]
        stack.enter_context(child_process(command, system.log, 10))
        system.trainer = stack.enter_context(training(config, spark))
        browser = stack.enter_context(chromium_browser())
        system.until(lambda: system.state.surges and system.state.surges[-1].payments == 45)
        system.server = stack.enter_context(serving(config, with_kafka=True))
        system.until(lambda: fetched(f"{system.url}/healthz"))
        system.ana = new_page(browser, system.url, "ana")
        system.ben = new_page(browser, system.url, "ben")
        yield system


def write_rule(page, name, when, then):
    follow(page, "Rules")
    follow(page, "Write a rule")
    page.get_by_label("Name").fill(name)
    page.get_by_label("When").fill(when)
    page.get_by_label("Then").select_option(then)


def test_overview_leads_to_a_surge_whose_key_one_step_blocks(system):
    page = system.ana
    follow(page, "Overview")
    assert "A surge is going on: one device" in text_of(page)
    assert f"Version {system.state.live.number} is live" in text_of(page)
    assert system.state.progress.last_commit.reason[1:] in text_of(page)
    assert "fraud missed" in text_of(page)
    assert "Kafka could not be reached" not in text_of(page)

    follow(page, "2025-03-01 04:05:00")
    assert "45 suspect payments" in text_of(page)
    assert page.get_by_role("img", name="Its shape").is_visible()
    assert rows_of(page, "links")[0][:4] == ["shop", world.SHOP, "45", "2"]
    assert rows_of(page, "preview")[1][:2] == ["1 day", "0"]
    assert system.answer(device=world.DEVICE) == ("allow", "model")
    page.get_by_label("1 day").check()
    press(page, "Block this device")
    assert system.answer(device=world.DEVICE) == ("block", "list:device")
    [listing] = system.state.controls.listings
    assert (listing.until - listing.since, listing.by) == (24 * HOUR, "ana")

    follow(page, "Lists")
    follow(page, world.DEVICE)
    press(page, "Take it off the lists")
    assert system.answer(device=world.DEVICE) == ("allow", "model")


def test_search_leads_to_a_payments_story_and_on_through_its_keys(system):
    page = system.ana
    search(page, " p3-17 ")
    story = [(row[1], row[-1]) for row in rows_of(page, "events")]
    assert [stream for stream, _ in story[-4:]] == ["logins", "payments", "answers", "labels"]
    assert sum("failed" in fields for _, fields in story) == 3
    assert 'logins of this account where kind == "failed"' in text_of(page).lower()
    follow(page, "411111••••••0026")
    assert "Reported frauds: 1" in text_of(page)
    follow(page, "a26")
    assert ["logins", "p3-17-3"] in [row[1:3] for row in rows_of(page, "events")]
    assert "activity.account.failures_10m" in [row[2] for row in rows_of(page, "aggregates")]
    search(page, "4111-1111-0000-0026")
    assert "The card 411111••••••0026" in text_of(page)


def test_listed_key_is_named_as_what_declined_a_payment(system):
    page = system.ben
    follow(page, "Lists")
    page.get_by_label("Entity").select_option("device")
    page.get_by_label("Key, or range").fill("203.0.113.0/24")
    page.get_by_label("Why").fill("a proxy")
    press(page, "Change the lists")
    payment = world.asking(payment_id="declined-1", device="203.0.113.9")
    assert system.answer(**payment) == ("block", "list:device")
    system.tell({"t": [payment]})
    system.until_shown(page, "/payment?id=declined-1", "Blocked, since its device was listed")


def test_rule_is_checked_tried_put_on_trial_applied_and_removed(system):
    page, when = system.ana, 'amount >= 85 && shop == "s3"'
    write_rule(page, "big-at-s3", "amout >= 85", "block")
    press(page, "Apply")
    assert "did you mean amount?" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("When").input_value() == "amout >= 85"
    page.get_by_label("When").fill(when)
    press(page, "Check")
    assert "no fault" in text_of(page)
    press(page, "Try it")
    matches = [p for p in world.payments() if p["amount"] >= 85 and p["shop"] == "s3"]
    assert f"It matched {len(matches)} of" in text_of(page)
    assert rows_of(page, "events")[0][2] == matches[-1]["payment_id"]
    assert system.state.controls.rules == ()

    press(page, "Put on trial")
    assert system.state.controls.rules[0].trial
    assert system.answer(amount=86)[1] == "model"
    system.ben.goto("/rule?name=big-at-s3")
    follow(page, "big-at-s3")
    page.get_by_label("Why").fill("the trial went well")
    press(page, "Apply")
    assert system.answer(amount=86) == ("block", "rule:big-at-s3")

    press(system.ben, "Remove")
    assert "The rule big-at-s3 was set by ana to block" in text_of(system.ben)
    assert system.answer(amount=86) == ("block", "rule:big-at-s3")
    press(system.ben, "Remove")
    assert system.answer(amount=86)[1] == "model"
    follow(page, "Changes")
    changes = [" ".join(row.split()) for row in page.locator(".changes tbody tr").all_inner_texts()]
    assert changes[0].startswith(f"Removed big-at-s3: block when {when} ben")
    assert f"It was block on trial when {when} ana" in changes[1]
    assert changes[1].endswith("the trial went well")


def test_verdict_is_learned_and_a_second_analyst_cannot_differ_unknowingly(system):
    ana, ben = system.ana, system.ben
    write_rule(ana, "huge", "amount > 500", "review")
    press(ana, "Apply")
    held = [world.asking(payment_id=f"held-{amount}", amount=amount) for amount in (600, 9000, 800)]
    assert {system.answer(**payment) for payment in held} == {("review", "rule:huge")}
    system.tell({"t": held})
    for page in (ana, ben):
        system.until_shown(page, "/reviews", "held-800")
    assert [row[0] for row in rows_of(ana, "queue")] == ["held-9000", "held-800", "held-600"]

    press(ana, "Fraud: held-9000")
    press(ana, "Fraud: held-800")
    assert [row[0] for row in rows_of(ana, "queue")] == ["held-600"]
    press(ben, "Good: held-800")
    assert "Meanwhile ana has called this payment fraud" in ben.get_by_role("alert").inner_text()
    assert "Sent to review by the rule huge" in text_of(ben)
    press(ben, "Good: held-800")
    assert "ben called it good" in text_of(ben)

    windows = system.state.progress.windows
    later = iso(FIRST_HOUR + (world.HOURS + 1) * HOUR + HOUR // 2)
    system.tell({"t": [world.asking(payment_id=f"later-{at}", time=later) for at in range(9)]})
    system.until(lambda: system.state.progress.windows > max(windows, world.HOURS))

    def learned():
        tables = map(system.logs.store.read_table, system.state.samples.tables[:2])
        rows = pa.concat_tables(tables).select(["id", "label"]).to_pylist()
        return {row["id"]: row["label"] for row in rows if row["id"].startswith("held")}

    assert learned() == {"held-9000": 1, "held-800": 0, "held-600": 0}


def test_commands_log_has_the_users_and_no_key(system):
    search(system.ana, world.card(7))
    text = system.log.read_text()
    lines = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    assert ("keys.key_page", "ana") in {(line.get("page"), line.get("user")) for line in lines}
    assert [word for word in ("41111111", world.DEVICE, "203.0.113") if word in text] == []
