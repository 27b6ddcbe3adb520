"""Further streams get all that payments get, and their aggregates work wherever columns do."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tritonclient.http import InferenceServerClient, InferInput

from streamtrain import load_model, run_backtest
from streamtrain.batch.explain import explain_record
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.errors import ConfigError
from streamtrain.ingest.dead_letters import list_reasons, replay_dead_letters
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.times import now
from streamtrain.store.commits import actions
from streamtrain.trainer.status import read_status
from tests.commands import streamtrain, streamtrain_json
from tests.features.plain import stored_columns
from tests.features.queries import queried
from tests.features.story import (
    ANSWERS,
    DECLINES,
    FAILURES,
    LOGINS,
    SETTINGS,
    asking,
    story,
    story_rig,
    tell,
)
from tests.payments import FIRST_HOUR, HOUR, make_config, write_config, write_lines
from tests.rig import Rig, overlaid
from tests.servers import serving
from tests.topics import ListedTopics
from tests.traces import Traces

DECLINED, FAILED = "activity.account.declines_2h", "activity.account.failures_10m"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def declines(topics, by="account"):
    keys = {payment["payment_id"]: payment[by] for payment in topics["t"]}
    declined = (a for a in topics["answers"] if a["status"] == "declined" and a["payment"] in keys)
    return [(keys[answer["payment"]], seconds(answer["at"]), 1) for answer in declined]


def assert_declines(rig, topics, hour):
    with serving(rig.config) as client:
        for by, key in [("shop", f"s{n}") for n in range(5)] + [
            ("account", "a1"),
            ("account", "a2"),
        ]:
            asked = asking(hour, **{by: key})
            expected = queried("count", declines(topics, by), key, seconds(asked["time"]) - 1, 7200)
            served = client.post("/predict?columns=true", asked)[1]["columns"]
            for columns in (served, stored_columns(rig.logs, rig.config, asked)):
                assert columns[f"activity.{by}.declines_2h"] == expected


class RereadingRig(Rig):
    def land(self, partition, records, topic="t", meanwhile=lambda: None):
        for record in records:
            self.topics.send(topic, record, now())
        self.land_sent(self.topics.unread(self, topic), meanwhile)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return story_rig(tmp_path_factory.mktemp("story"), range(6))


def taken_over():
    """The latest fraud, as a request."""
    payment = [each for each in story([5])["t"] if each["fraud"]][-1]
    return {name: payment[name] for name in ("account", "shop", "amount", "time")}


def test_model_learns_what_only_a_stream_shows_and_all_ways_to_ask_agree(rig):
    fraud = taken_over()
    with serving(rig.config) as client:
        answer = client.post("/predict?columns=true&explain=true", fraud)[1]
        triton, inputs = InferenceServerClient(client.address), []
        for wanted in triton.get_model_metadata("payments")["inputs"]:
            kind = object if wanted["datatype"] == "BYTES" else np.float32
            inputs.append(InferInput(wanted["name"], [1], wanted["datatype"]))
            inputs[-1].set_data_from_numpy(np.array([fraud[wanted["name"]]], kind))
        [by_tensors] = triton.infer("payments", inputs).as_numpy("score")
        triton.close()
        clean = client.post("/predict", fraud | {"account": "new"})[1]
    assert answer["score"] > 0.5 > 0.1 > clean["score"]
    assert max(answer["contributions"], key=answer["contributions"].get).startswith(FAILED)
    assert answer["columns"][FAILED] >= 3
    [by_the_api] = load_model(rig.config).score([fraud])
    assert [by_tensors, by_the_api] == pytest.approx([answer["score"]] * 2, abs=1e-6)
    assert explain_record(rig.config, "p5-113").features[FAILED] == answer["columns"][FAILED]
    assert_declines(rig, story(range(6)), 6)


def test_backtest_and_fit_give_the_streams_scores_from_files_of_any_kind(rig, tmp_path):
    topics = story(range(6))
    events = {name: pa.Table.from_pylist(topics[name]) for name in ("answers", "logins")}
    scores = run_backtest(pa.Table.from_pylist(topics["t"]), rig.config, events=events).scores
    last = scores.to_pylist()[-7]
    assert explain_record(rig.config, last["id"]).score == pytest.approx(last["score"], abs=1e-6)
    declined = {answer["payment"] for answer in topics["answers"] if answer["status"] == "declined"}
    assert {row["id"] for row in scores.to_pylist() if row["label"] is None} == declined

    pd.DataFrame(topics["answers"]).rename(columns=str.upper).to_csv(
        tmp_path / "a.csv", sep=";", index=False
    )
    files = [
        write_lines(tmp_path / "p.jsonl", topics["t"]),
        "-c",
        write_config(tmp_path, **SETTINGS),
    ]
    files += ["--events", f"answers={tmp_path / 'a.csv'}"]
    alone = streamtrain("fit", *files, "--json")
    assert "the stream logins was given no file" in alone.stderr
    files += ["--events", f"logins={write_lines(tmp_path / 'l.jsonl', topics['logins'])}"]
    fitted = streamtrain_json("fit", *files, "--register")
    assert json.loads(alone.stdout)["quality"]["auc"] < 0.8 < 0.99 < fitted["quality"]["auc"]
    assert fitted["train_rows"] == len(topics["t"]) - len(declined)
    with serving(make_config(tmp_path, **SETTINGS)) as client:
        assert client.post("/predict?columns=true", taken_over())[1]["columns"][FAILED] >= 3


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"where": 'state == "declined"'}, "has no column state; did you mean status"),
        ({"where": 'status == "DECLINED"'}, "the aggregate declines_2h counts no event"),
        ({"op": "sum", "of": "status"}, "the aggregate declines_2h failed on"),
    ],
)
def test_slip_in_an_aggregate_is_named_by_a_backtest(tmp_path, change, said):
    topics, activity = story(range(2)), {"aggregates": [DECLINES | change]}
    config = write_config(
        tmp_path, **overlaid(SETTINGS, {"activity": activity, "streams": [ANSWERS]})
    )
    files = [write_lines(tmp_path / "p.jsonl", topics["t"]), "-c", config]
    pd.DataFrame(topics["answers"]).to_csv(tmp_path / "a.csv", index=False)
    done = streamtrain(
        "backtest", *files, "--events", tmp_path / "a.csv", exit_code=2 * ("column" in said)
    )
    assert said in done.stderr


def test_stream_whose_ids_find_no_payment_is_refused(rig):
    topics = story([0])
    answers = [answer | {"payment": "ch_" + answer["payment"]} for answer in topics["answers"]]
    events = {
        "answers": pa.Table.from_pylist(answers),
        "logins": pa.Table.from_pylist(topics["logins"]),
    }
    with pytest.raises(Exception, match="no event of the stream answers found its payment"):
        run_backtest(pa.Table.from_pylist(topics["t"]), rig.config, events=events)


def test_rule_reads_an_aggregate_which_then_cannot_be_removed(tmp_path):
    rig = story_rig(tmp_path, range(6))
    rules = checked_rules([WrittenRule("stuffing", f"{FAILED} >= 3", "challenge")], rig.config)
    rig.act(actions.RulesApplied(rules))
    # This server's own config has no aggregate yet.
    older = make_config(tmp_path / "server", store=str(rig.config.store), schema=SETTINGS["schema"])
    for config in (rig.config, older):
        with serving(config) as client:
            answers = client.post("/predict", [taken_over(), taken_over() | {"account": "new"}])[1]
        assert [answer["action"] for answer in answers] == ["challenge", "allow"]
    with pytest.raises(ConfigError, match="the rule stuffing would stop"):
        rig.restart(activity={"aggregates": [DECLINES]})


def test_every_event_ends_in_one_place_and_a_mended_config_lands_its_dead_letters(tmp_path):
    rig, topics = story_rig(tmp_path), story(range(3))
    wrapped = [
        {"op": "c", "after": answer, "before": None, "source": {}} for answer in topics["answers"]
    ]
    bad = [b"not JSON", {"user": "a1", "at": "soon"}, None]
    tell(rig, topics | {"answers": wrapped, "logins": topics["logins"] * 2 + bad})
    counts = rig.logs.ingest.state.counts
    assert (counts["event"], counts["tombstone"]) == (2 * len(topics["logins"]), 1)
    assert counts["dead_letter"] == len(wrapped) + 2
    assert "set its envelope to debezium" in list_reasons(rig.store)[0].reason
    assert stored_columns(rig.logs, rig.config, taken_over() | asking(3))[DECLINED] != 0

    rig.restart(streams=[ANSWERS | {"envelope": "debezium"}, LOGINS])
    assert replay_dead_letters(rig.config) == (len(wrapped), 2)
    rig.work()
    assert_declines(rig, topics, 3)
    last = [each for each in topics["t"] if each["fraud"]][-1]
    assert explain_record(rig.config, last["payment_id"]).features[FAILED] == 3


@pytest.mark.parametrize("is_by_id", [False, True])
def test_erasure_takes_events_out_of_every_stream_and_turns_later_ones_away(tmp_path, is_by_id):
    rig, topics = story_rig(tmp_path, range(4)), story(range(4))
    gone = {payment["payment_id"] for payment in topics["t"] if payment["account"] == "a1"}
    erase_records(rig.config, sorted(gone) * is_by_id, ["account=a1"], "")
    rig.work()
    rig.land(0, [{"user": "a1", "at": "soon"}], "logins")
    tell(rig, topics)
    topics["t"] = [payment for payment in topics["t"] if payment["payment_id"] not in gone]
    assert_declines(rig, topics, 4)
    traces, key = Traces(rig.config.store), KeyHasher(rig.state.secret).of_values(["a1"])
    assert traces.with_any([b"'a1'", key.to_bytes(8, "little")]) == []
    assert (traces.with_ids(gone), examine(rig.store).faults()) == ([], [])


@pytest.mark.parametrize(
    "folders", [["events"], ["trail", "activity"], ["events", "labels", "trail"]]
)
def test_repair_brings_events_back_once(tmp_path, monkeypatch, folders):
    rig = story_rig(tmp_path, kind=RereadingRig)
    rig.topics = ListedTopics(monkeypatch)
    for hour in range(3):
        tell(rig, story([hour]))
    counts, learned = dict(rig.logs.ingest.state.counts), rig.learned()
    for path in (path for folder in folders for path in rig.store.list(folder)):
        (rig.config.store / path).write_bytes(b"damaged")
    repair_store(rig.config, examine(rig.store))
    rig.restart()
    rig.work()
    assert (rig.logs.ingest.state.counts, examine(rig.store).faults()) == (counts, [])
    assert sum(listed.rows for listed in rig.logs.ingest.state.catalog.events) == counts["event"]
    assert rig.learned() == learned
    assert_declines(rig, story(range(3)), 3)


def test_stream_that_is_added_later_is_missing_until_its_first_event(tmp_path):
    rig = story_rig(tmp_path, streams=[ANSWERS], activity={"aggregates": [DECLINES]})
    for hour in range(3):
        tell(rig, {name: own for name, own in story([hour]).items() if name != "logins"})
    rig.restart(streams=[ANSWERS, LOGINS], activity={"aggregates": [DECLINES, FAILURES]})
    rig.work()
    assert np.isnan(stored_columns(rig.logs, rig.config, asking(3))[FAILED])
    assert read_status(rig.config).activity.aggregates[FAILED].complete_from is None
    tell(rig, topics := story([3]))
    assert np.isnan(stored_columns(rig.logs, rig.config, asking(3))[FAILED])
    assert stored_columns(rig.logs, rig.config, asking(4, "new"))[FAILED] == 0
    own = read_status(rig.config).activity.aggregates[FAILED]
    assert own.history_from == topics["logins"][0]["at"]
    assert seconds(own.complete_from) == seconds(own.history_from) + 600


def test_answer_from_a_clock_that_is_behind_never_shows_a_payment_its_own_outcome(tmp_path):
    rig, payment = story_rig(tmp_path, [0]), asking(1.5, "new", payment_id="own")
    early = {"payment": "own", "at": asking(1.4)["time"], "status": "declined"}
    tell(rig, {"t": [payment], "answers": [early]})
    seen = (
        stored_columns(rig.logs, rig.config, asking(hour, "new"))[DECLINED] for hour in (1.5, 1.6)
    )
    assert list(seen) == [0, 1]


def test_filtered_count_has_its_share_of_all_the_keys_events(tmp_path):
    rig, statuses = story_rig(tmp_path, [0]), ["declined"] * 10 + ["approved"] * 2
    paid = [asking(1.5, "tested", payment_id=f"t{n}") for n in range(len(statuses))]
    answers = [
        {"payment": each["payment_id"], "at": each["time"], "status": status}
        for each, status in zip(paid, statuses, strict=True)
    ]
    tell(rig, {"t": paid, "answers": answers})
    asked = [asking(1.6, account) for account in ("tested", "new", None)]
    with serving(rig.config) as client:
        served = [answer["columns"] for answer in client.post("/predict?columns=true", asked)[1]]
    stored = [stored_columns(rig.logs, rig.config, payment) for payment in asked]
    for rows in (served, stored):
        shares = np.array([row[f"{DECLINED}_share"] for row in rows], float)
        assert shares == pytest.approx([10 / 17, 0, np.nan], nan_ok=True)
    assert f"{DECLINED}_share" not in read_status(rig.config).activity.aggregates


def test_payments_that_never_come_leave_no_events_waiting(tmp_path):
    rig = story_rig(tmp_path)
    tell(rig, {"answers": story([0])["answers"]})
    assert any("waiting" in f.kind for f in rig.logs.ingest.state.catalog.activity.files)
    for hour in range(400, 403):
        tell(rig, story([hour], 600))
    catalog = rig.logs.ingest.state.catalog
    assert not any("waiting" in listed.kind for listed in catalog.activity.files)
    assert min(listed.earliest for listed in catalog.events) > FIRST_HOUR + 300 * HOUR
