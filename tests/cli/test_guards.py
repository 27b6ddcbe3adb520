"""A slip on the command line leaks no key, spoils no topic, and destroys no file."""

import pytest

from connectors.errors import UsageError
from connectors.ports import free_port
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.maintenance.erase import erase_records
from tests.commands import streamtrain, streamtrain_json
from tests.features.shops import SHOPS, at_shops
from tests.payments import payments, write_config, write_lines
from tests.rig import Rig

CARD, EMAIL = "4111111111110007", "user7@example.com"
ENTITIES = {"card": ["card"], "email": ["email"], "pair": ["email", "country"]}
RECORDS = [
    record | {"card": f"411111111111{at % 50:04}", "email": f"user{at % 50}@example.com"}
    for at, record in enumerate(at_shops(range(2), 150))
]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("notes"), schema=SHOPS | {"entities": ENTITIES})
    rig.feed(RECORDS)
    (rig.folder / "keys.txt").write_text(f"other@example.com\n{EMAIL}\n")
    return rig


@pytest.mark.parametrize("action", ["block", "allow", None])
@pytest.mark.parametrize("way", ["typed", "record", "file", "part"])
def test_note_with_a_listed_key_is_refused_however_the_key_was_given(rig, way, action):
    chosen = {
        "typed": ChosenKeys(f"email={EMAIL}"),
        "record": ChosenKeys("email", RECORDS[7]["payment_id"]),
        "file": ChosenKeys("email", file=rig.folder / "keys.txt"),
        "part": ChosenKeys(f"pair={EMAIL},GB"),
    }[way]
    entries = rig.state.entries
    with pytest.raises(UsageError, match="--note"):
        change_list(rig.config, chosen, action, note="reported by User7@Example.com.")
    assert rig.state.entries == entries


@pytest.mark.parametrize(
    ("entity", "note"),
    [
        (f"email={EMAIL}", "asked for by User7@Example.com"),
        (f"pair={EMAIL},GB", f"asked for by {EMAIL}"),
        (f"card={CARD}", "card 4111 1111 1111 0007"),
        ("card=4111-1111-1111-0007", f"card {CARD}"),
    ],
)
def test_note_with_an_erased_key_is_refused_in_any_spelling(rig, entity, note):
    with pytest.raises(UsageError, match="--note"):
        erase_records(rig.config, (), [entity], note)


def test_note_may_have_a_word_that_only_contains_a_short_key(rig):
    change_list(rig.config, ChosenKeys("card=7"), "block", note="ticket 4711")
    assert rig.state.controls.listings[-1].note == "ticket 4711"


def test_card_number_in_any_commands_note_is_masked(rig):
    config = ["-c", rig.folder / "config.yaml"]
    streamtrain("pause", *config, "--note", f"{CARD} was declined")
    *_, paused = streamtrain_json("history", "--events", *config)
    assert paused["action"]["note"] == "411111••••••0007 was declined"
    refused = streamtrain("erase", *config, "--entity", f"card={CARD}", "--note", CARD, exit_code=2)
    assert "--note" in refused.stderr


def test_simulate_refuses_the_config_of_other_data(tmp_path):
    kafka = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "t"}
    schema = {"features": ["amount", "issuer_country"], "categorical": ["issuer_country"]}
    path = write_config(tmp_path, kafka=kafka, schema=schema)
    assert "issuer_country" in streamtrain("simulate", "-c", path, exit_code=2).stderr


def test_fit_does_not_write_its_model_over_its_test_file(tmp_path):
    train, test = tmp_path / "train.jsonl", tmp_path / "test.json"
    for path in (train, test):
        write_lines(path, payments(range(1)))
    config = write_config(tmp_path, training={"engine": "local"})
    refused = streamtrain("fit", train, "-c", config, "--test", test, "--out", test, exit_code=2)
    assert "one of the inputs" in refused.stderr


def test_verify_does_not_call_a_missing_store_whole(tmp_path):
    refused = streamtrain("verify", "-c", write_config(tmp_path), exit_code=1)
    assert "nothing to verify" in refused.stderr
