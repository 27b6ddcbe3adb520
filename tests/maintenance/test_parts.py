"""One suite for every part of the stored state. A new part must have files in `filled`."""

import copy
import shutil
from functools import partial
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from streamtrain.features.aggregates import parts
from streamtrain.features.frozen_memory import memory_runs
from streamtrain.learning.sampling.stored_samples import StoredSamples
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.parts import PARTS, listed_paths
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.hashing import KeyHasher
from streamtrain.registry import operations
from streamtrain.store.commits import actions, versions
from streamtrain.store.memory import HISTORY, EntityMemory, Memory, MemoryState
from streamtrain.store.parts import Draft
from streamtrain.store.runs import Run
from tests.cards import CardRig, by_cards, card, rejected
from tests.kills import killed_after
from tests.payments import FIRST_HOUR, HOUR

SETTINGS = {
    "kafka": {"label_topic": "labels"},
    "window": {"label_horizon": "2h"},
    "streams": [
        {"name": "refunds", "topic": "refunds", "payment": "payment_id"},
        {"name": "logins", "topic": "logins", "entities": {"card": "card"}},
    ],
}
CARD_0 = {r["payment_id"] for r in by_cards(range(7)) if r["card"] == card(0)}

every_part = pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        rig = CardRig(tmp_path_factory.mktemp("filled"), patch, **SETTINGS)
        for topic in ("refunds", "logins"):
            rig.land(0, by_cards([2]), topic)
        rig.feed_hours(range(3))
        rig.act(partial(operations.shadow, 1))
        rig.feed_hours(range(3, 5))
        rig.feed([record | {"fraud": 1} for record in by_cards([5])])
        rig.land(0, [rejected("bad-0", card=card(0)), rejected("bad-1", card=card(1))])
        rig.feed_hours([6])
        freeze_a_memory(rig)
    return rig


def freeze_a_memory(rig):
    """As an earlier release left one, for version 1. Nothing writes one now."""
    records, state = np.zeros(10, HISTORY), rig.state
    records["key"] = sorted(KeyHasher(state.secret).of_values([card(n)]) for n in range(10))
    frozen = MemoryState(0, 0, (Run(memory_runs(rig.store).write(records)),))
    memory = Memory({"card": EntityMemory(("card",), "old", HOUR, (frozen,))})
    first = replace(state.versions.kept[1], entities=("card",), families={})
    kept = replace(state.versions, kept=state.versions.kept | {1: first})
    assert rig.logs.restate(replace(state, memory=memory, versions=kept), "", "", state.trainer)


@pytest.fixture
def copies(filled, tmp_path, monkeypatch):
    def copied(name):
        shutil.copytree(filled.folder, tmp_path / str(name))
        rig = CardRig(tmp_path / str(name), monkeypatch, **SETTINGS)
        rig.topics.records.update(copy.deepcopy(filled.topics.records))
        return rig

    monkeypatch.setattr("os.fsync", lambda _: None)
    return copied


@pytest.fixture
def rig(copies):
    return copies("rig")


def files_of(part, rig):
    rig.logs.refresh()
    return set(part().files(rig.state, rig.logs.ingest.state))


def stored(rig):
    return {p for p in rig.store.list("") if not p.startswith(("commits", "ingest", "snapshots"))}


def ask_to_erase(rig):
    erase_records(rig.config, [], [f"card={card(0)}"], "")
    rig.logs.refresh()


def assert_card_is_gone(rig, ids=CARD_0):
    key = KeyHasher(rig.state.secret).of_values([card(0)])
    assert rig.traces.with_any([card(0).encode(), key.to_bytes(8, "little")]) == []
    assert rig.traces.with_ids({*ids, "bad-0"}) == []


def test_every_file_belongs_to_one_part(rig):
    owned = [file.path for part in PARTS for file in files_of(part, rig)]
    assert sorted(owned) == sorted(stored(rig))


@every_part
def test_part_names_its_damage_and_is_mended(rig, part):
    files = files_of(part, rig)
    assert {file.path.split("/")[0] for file in files} == {part.folder}
    rig.spoil(*files)
    assert {fault.path for fault in examine(rig.store).faults()} == {f.path for f in files}
    assert rig.repair()
    rig.feed_hours(range(7, 9))
    assert rig.state.live.trained_at == FIRST_HOUR + 8 * HOUR
    assert examine(rig.store).faults() == []


@every_part
def test_part_finds_and_forgets_what_is_erased(rig, part):
    def has_any():
        state = replace(rig.state, erasures=asked.erasures)
        draft = Draft(rig.config, rig.scheduler.learner.workers, state, rig.logs.ingest.state)
        return any(found.match.is_erased.any() for found in part().find(draft))

    erase_records(rig.config, sorted(CARD_0), [f"card={card(0)}"], "")
    asked = rig.state
    assert has_any()
    rig.work()
    assert not has_any()
    assert_card_is_gone(rig)
    assert rig.dead_letters() == ["bad-1"]


@every_part
def test_erasure_goes_on_past_a_damaged_part_whose_repair_brings_nothing_back(rig, part):
    rig.spoil(*files_of(part, rig))
    ask_to_erase(rig)
    rig.keeper.erase()
    assert (rig.state.erasures.is_pending, rig.files_with_card(0)) == (False, [])
    rig.repair()
    rig.work()
    # Once its row has been dropped, only a sample leads from a card to a payment's id.
    assert_card_is_gone(rig, {name for name in CARD_0 if name > "p4" or part is not StoredSamples})


def test_retention_releases_every_file_of_every_part(rig, monkeypatch):
    before = stored(rig)
    rig.restart(retention={"dead_letters": "1ms"})
    rig.act(actions.Discarded((FIRST_HOUR + 5 * HOUR,)))
    rig.act(actions.Shadowed(None))
    monkeypatch.setattr(versions, "VERSIONS_KEPT", 2)
    monkeypatch.setattr(parts, "KEPT_FOR", HOUR)
    monkeypatch.setattr("streamtrain.learning.monitoring.part.FINAL_KEPT_FOR", HOUR)
    monkeypatch.setattr(parts, "_PAYMENTS_THAT_DECIDE", 1)
    rig.feed_hours(range(2000, 2008))
    rig.keeper.maintain()
    assert (before & stored(rig), stored(rig)) == (set(), listed_paths(rig.logs))


def erase(rig):
    rig.keeper.erase()


def repair(rig):
    repair_store(rig.config, examine(rig.store))


def step_and_retain(rig):
    rig.work()


def spoil_a_file_of_each_part(rig):
    rig.spoil(*(max(files_of(part, rig), key=lambda file: file.path) for part in PARTS))


def land_an_hour(rig):
    rig.land(0, by_cards([7]))


@pytest.mark.parametrize(
    ("prepare", "work"),
    [(ask_to_erase, erase), (spoil_a_file_of_each_part, repair), (land_an_hour, step_and_retain)],
)
def test_every_part_survives_a_kill_at_every_write(copies, prepare, work):
    def outcome(writes):
        prepare(rig := copies(writes))
        is_killed = True
        with killed_after(writes):
            work(rig)
            is_killed = False
        if work is repair:
            repair(rig)
        assert examine(rig.store).faults() == []
        rig.restart()
        rig.work()
        if work is erase:
            assert_card_is_gone(rig)
        ingest = rig.logs.ingest.state
        reports = sum(listed.rows for listed in ingest.catalog.labels)
        return is_killed, (
            rig.learned(),
            rig.dead_letters(),
            ingest.counts,
            reports,
            rig.state.live.number,
        )

    _, undisturbed = outcome(10**6)
    for writes in count():
        is_killed, found = outcome(writes)
        assert found == undisturbed
        if not is_killed:
            break
    assert writes > 3
