"""The console shows personal data and stops money."""

import re
import shutil
import socket
from dataclasses import replace
from urllib.request import Request

import pytest
from structlog.testing import capture_logs

from streamtrain.config.console import ConsoleSettings
from streamtrain.config.secrets import Secret
from streamtrain.console import pages
from streamtrain.console.access import Access
from streamtrain.errors import ConfigError
from streamtrain.maintenance.erase import erase_records
from streamtrain.registry.history import read_events
from tests.commands import streamtrain
from tests.console import world
from tests.console.browsing import (
    SIGN_IN,
    TOKENS,
    Visitor,
    console_of,
    every_page,
    key_path,
    send_to_review,
    words_of,
)
from tests.payments import make_config, write_config
from tests.rig import Rig
from tests.services import fetched

PROXY = {"user_header": "X-Forwarded-User", "trusted_proxies": ["127.0.0.1"], "analysts": ["ana"]}
RULE = {"name": "r", "when": "amount > 1", "then": "block", "seen": ""}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    return world.filled_rig(tmp_path_factory.mktemp("guards"), send_to_review)


@pytest.fixture
def rig(filled, tmp_path, monkeypatch):
    """A copy. Its Kafka is away, which the overview would wait two seconds to learn."""
    monkeypatch.setattr("streamtrain.trainer.status._topics", lambda *_: {})
    shutil.copytree(filled.config.store, tmp_path / "state")
    return Rig(tmp_path, **world.SETTINGS)


def with_console(rig, settings):
    return make_config(rig.folder, **rig.settings, console=settings)


def every_action(rig):
    rule = RULE | {"name": "large", "seen": rig.state.controls.rules[0].identity}
    return {
        key_path(rig, "device", world.DEVICE): {"action": "block", "term": "1h"},
        "/lists": {"entity": "device", "key": "d1", "action": "allow"},
        "/payment/verdict": {"id": "p3-30", "verdict": "fraud"},
        "/rule/check": RULE,
        "/rule/try": RULE,
        "/rule/apply": RULE,
        "/rule/remove": rule,
    }


def stored(rig):
    return sorted(path for path in rig.config.store.rglob("*") if path.is_file())


def test_these_tests_know_every_page_and_every_form(rig):
    routes = Visitor(rig.config).client.application.url_map
    addresses = routes.bind("localhost")
    known = {addresses.match(path.partition("?")[0])[0] for path in every_page(rig).values()}
    known |= {addresses.match(path, "POST")[0] for path in every_action(rig)}
    assert {rule.endpoint for rule in routes.iter_rules()} - known == {"health"}


def test_it_listens_on_loopback_alone_by_default(rig):
    with console_of(rig.config) as url:
        assert url.startswith("http://127.0.0.1:")
        assert fetched(f"{url}/healthz") == "ok"
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.2", int(url.rpartition(":")[2]))) != 0


@pytest.mark.parametrize(
    "settings", [{"host": "0.0.0.0"}, {"host": "::"}, {"url": "https://fraud.example.com"}]
)
def test_off_loopback_it_needs_a_sign_in(settings):
    with pytest.raises(ConfigError, match="needs a sign-in"):
        Access(ConsoleSettings(**settings))
    Access(ConsoleSettings(**settings, tokens={"ana": Secret(value=TOKENS["ana"])}))


def test_command_refuses_to_start_open_to_all(tmp_path):
    config = write_config(tmp_path, console={"host": "0.0.0.0"})
    assert "console.tokens" in streamtrain("console", "-c", config, exit_code=2).stderr


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"tokens": {"ana": "short"}}, "could be guessed"),
        ({"tokens": {"ana": {"env": "NO_SUCH_TOKEN"}}}, "empty or unset"),
        ({"tokens": {"ana": TOKENS["ana"], "ben": TOKENS["ana"]}}, "each their own"),
        ({"tokens": TOKENS, "analysts": ["anna"]}, "anna, who has no token"),
        ({"user_header": "X-User"}, "trusted_proxies"),
        ({"analysts": ["ana"]}, "needs a sign-in"),
    ],
)
def test_sign_in_that_would_not_hold_is_refused(tmp_path, settings, advice):
    with pytest.raises(ConfigError, match=advice):
        Access(make_config(tmp_path, console=settings).console)


def test_without_a_token_nothing_is_shown_or_changed(rig):
    stranger, before = Visitor(with_console(rig, SIGN_IN)), stored(rig)
    assert stranger.post("/sign-in", token=TOKENS["ana"][:-1]).status_code == 401
    assert {stranger.read(path, 401) for path in every_page(rig).values()} == {
        "Sign in Sign in Your token Sign in"
    }
    for path, form in (every_action(rig) | {"/search": {"text": "p3-30"}}).items():
        reply = stranger.post(path, **form)
        assert (reply.status_code, "was not taken" in reply.text) == (401, True)
    assert stored(rig) == before


def test_signing_out_or_a_new_token_ends_a_session(rig):
    ana = Visitor(with_console(rig, SIGN_IN), "ana")
    session = ana.client.get_cookie("streamtrain_session_8090")
    assert (session.http_only, session.same_site) == (True, "Lax")
    for tokens, status in ((TOKENS, 200), (TOKENS | {"ana": "another-0123456789"}, 401)):
        replica = Visitor(with_console(rig, {"tokens": tokens}))
        replica.client.set_cookie(session.key, session.value)
        assert replica.get("/rules").status_code == status
    ana.post("/sign-out")
    assert ana.get("/rules").status_code == 401


@pytest.mark.parametrize("onward", ["//evil.test", "/\\evil.test", "https://evil.test", "/\t/x"])
def test_sign_in_leads_nowhere_else(rig, onward):
    visitor = Visitor(with_console(rig, SIGN_IN))
    assert visitor.post("/sign-in", token=TOKENS["vi"], onward=onward).location == "/"
    assert visitor.post("/sign-in", token=TOKENS["vi"], onward="/rules").location == "/rules"


def test_header_is_believed_only_from_the_proxy(rig):
    def status(proxies, headers):
        with console_of(with_console(rig, PROXY | {"trusted_proxies": proxies})) as url:
            page = fetched(Request(f"{url}/rules", headers=headers))
        return page and re.search(r'class="user">(.*?)<', page)[1]

    assert status(["127.0.0.1"], {"X-Forwarded-User": "ana"}) == "ana"
    assert status(["127.0.0.0/8"], {"X-Forwarded-User": "vi"}) == "vi (viewer)"
    assert (
        status(["127.0.0.9"], {"X-Forwarded-User": "ana", "X-Forwarded-For": "127.0.0.9"}) is None
    )
    assert status(["127.0.0.1"], {"X_Forwarded_User": "ana"}) is None
    assert status(["127.0.0.1"], {"X-Forwarded-User": "ana, vi"}) is None


def test_viewer_sees_every_page_and_can_change_nothing(rig):
    viewer, before = Visitor(with_console(rig, SIGN_IN), "vi"), stored(rig)
    for path in every_page(rig).values():
        reply = viewer.get(path)
        assert reply.status_code == 200
        assert re.findall(r"<button[^>]*>(.*?)<", reply.text) == ["Search", "Sign out"]
    assert viewer.post("/search", text="p3-30").status_code == 303
    for path, form in every_action(rig).items():
        reply = viewer.post(path, **form)
        assert (reply.status_code, "You are a viewer" in reply.text) == (403, True)
    assert stored(rig) == before


def test_every_action_is_logged_with_its_author(rig, monkeypatch):
    monkeypatch.setattr("streamtrain.investigation.verdicts._KAFKA_SECONDS", 1)
    monkeypatch.setenv("STREAMTRAIN_AUTHOR", "the pod")
    ben, earlier = Visitor(with_console(rig, SIGN_IN), "ben"), len(read_events(rig.store))
    for path, form in every_action(rig).items():
        ben.post(path, **form)
    events = streamtrain("history", "-c", rig.folder / "config.yaml", "--events").stdout
    logged = [line.split() for line in events.splitlines()[1 + earlier :]]
    kinds = ["list", "list", "verdict", "rules", "rules"]
    assert [(line[1], line[5]) for line in logged] == [(kind, "ben") for kind in kinds]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.test"}, 421),
        ({"Host": "localhost.evil.test:8090"}, 421),
        ({"Host": "evil.test", "X-Forwarded-Host": "localhost"}, 421),
        ({"Origin": "http://evil.test"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_another_site_or_host_name_changes_and_reveals_nothing(rig, headers, status):
    visitor, before = Visitor(rig.config), stored(rig)
    paths = [*every_page(rig).values(), "/payment?id=absent", "/no-such-page"]
    replies = [visitor.get(path, headers=headers) for path in paths]
    replies += [visitor.post(path, headers, **form) for path, form in every_action(rig).items()]
    [(own_status, words)] = {(reply.status_code, words_of(reply)) for reply in replies}
    assert own_status == status
    assert rig.config.name not in words
    assert stored(rig) == before


def test_public_name_is_answered_with_cookies_for_https_alone(rig):
    visitor = Visitor(with_console(rig, SIGN_IN | {"url": "https://Fraud.example.com"}))
    there = {"base_url": "http://fraud.example.com"}
    assert visitor.get("/", **there).status_code == 401
    token = visitor.client.get_cookie("streamtrain_form", "fraud.example.com")
    form = {"form_token": token.value, "token": TOKENS["ana"]}
    origin = {"Origin": "https://fraud.example.com"}
    reply = visitor.client.post("/sign-in", data=form, headers=origin, **there)
    assert (reply.status_code, token.secure) == (303, True)
    assert "Secure" in reply.headers["Set-Cookie"]


def test_form_without_its_token_changes_nothing(rig):
    visitor, before = Visitor(rig.config), stored(rig)
    for path, form in every_action(rig).items():
        for token in ({}, {"form_token": "0" * 32}):
            assert visitor.client.post(path, data=form | token).status_code == 403
    assert stored(rig) == before


def test_no_page_may_be_framed_cached_or_run_a_script(rig):
    for path in ("/rules", "/no-such-page"):
        headers = Visitor(rig.config).get(path).headers
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_no_page_has_a_cards_number_and_its_rule_survives_an_edit(rig):
    visitor, number = Visitor(rig.config), world.card(1)
    visitor.post("/rule/apply", **RULE | {"when": f'card == "{number}"', "note": number})
    visitor.post("/lists", entity="card", key=number, action="block", note=world.card(2))
    replies = [visitor.get(path) for path in (*every_page(rig).values(), "/rule?name=r")]
    replies += [visitor.post("/search", text=text) for text in (number, world.card(5000))]
    for reply in replies:
        assert not re.search(r"41111111\d{8}", reply.text + str(reply.headers))
    assert sum("411111••••••0001" in reply.text for reply in replies) >= 5
    assert world.card(2) not in "".join(event.reason for event in read_events(rig.store))

    edit = RULE | {"seen": rig.state.controls.rules[-1].identity}
    assert (
        visitor.post("/rule/apply", **edit | {"when": 'card == "411111••••••9999"'}).status_code
        == 400
    )
    visitor.post("/rule/apply", **edit | {"when": 'card == "411111••••••0001" && amount > 5'})
    assert rig.state.controls.rules[-1].when == f'card == "{number}" && amount > 5'


@pytest.mark.parametrize("has_the_trainer_run", [False, True])
def test_erased_key_is_gone_at_once(rig, has_the_trainer_run):
    visitor, pages = Visitor(rig.config), every_page(rig)
    visitor.post(key_path(rig, "device", world.DEVICE), action="block", term="1d")
    own = [p["payment_id"] for p in world.payments() if p["account"] == "a3"]
    gone = [world.DEVICE, "burst-7", "a3", "d3", "p3-30", *own]
    shown = ["/", "/surges", "/reviews", "/reviews?page=2", "/lists", "/changes", pages["shop"]]
    shown += [f"{pages['shop']}?links={page}" for page in range(2, 12)]

    def mentioned():
        return {word for path in shown for word in visitor.read(path).split()}.intersection(gone)

    assert mentioned() >= {world.DEVICE, "a3", "d3", "p3-30"}
    erase_records(rig.config, ["p3-30"], [f"device={world.DEVICE}", "account=a3"], "")
    if has_the_trainer_run:
        rig.work()
    assert mentioned() == set()
    for path in (pages["surge"], key_path(rig, "account", "a3"), f"/payment?id={own[0]}"):
        visitor.read(path, 404)
    for text in gone:
        assert "No payment has that id" in visitor.post("/search", text=text).text


def test_no_key_reaches_a_log_or_an_address(rig, monkeypatch):
    keys = [world.DEVICE, world.card(1), "secret@example.com"]
    visitor = Visitor(with_console(rig, SIGN_IN))
    with capture_logs() as logs:
        visitor.post("/sign-in", token=keys[2])
        visitor.post("/sign-in", token=TOKENS["ana"])
        replies = [visitor.get(path) for path in every_page(rig).values()]
        for key in keys:
            replies.append(visitor.post("/search", text=key))
            visitor.post("/lists", entity="device", key=key, action="block", term="soon")
            visitor.get(f"/keys/device/{key}?text={key}")
        refused = visitor.post(key_path(rig, "device", keys[0]), action="block", note=f"{keys[0]}!")

        def failing(*_):
            raise KeyError(keys[2])

        monkeypatch.setattr(pages.lists, "identities_of", failing)
        failed = visitor.get("/lists")
    assert (refused.status_code, failed.status_code) == (400, 500)
    assert [log["error"] for log in logs if log["event"] == "a page failed"] == ["KeyError"]
    addresses = [re.findall(r'(?:href|action)="[^"]*|<title>[^<]*', r.text) for r in replies]
    kept = repr([logs, addresses, [reply.location for reply in replies], failed.text])
    assert [secret for secret in (*keys, TOKENS["ana"]) if secret in kept] == []


def test_key_that_reads_like_a_range_blocks_only_itself(rig):
    rig.land(0, [world.burst()["t"][-1] | {"payment_id": "odd", "device": "0.0.0.0/0"}])
    rig.work()
    Visitor(rig.config).post(key_path(rig, "device", "0.0.0.0/0"), action="block", term="1h")
    [listing] = rig.state.controls.listings
    assert (listing.prefixes, len(listing.keys)) == ((), 1)


def test_large_block_needs_a_tick(rig):
    visitor, shop = Visitor(rig.config), key_path(rig, "shop", world.SHOP)
    assert "Block it although it has 2" in visitor.read(shop)
    assert "tick the box" in visitor.post(shop, action="block", term="1h").text
    assert rig.state.controls.listings == ()
    visitor.post(shop, action="block", term="1h", force="on")
    assert len(rig.state.controls.listings) == 1


def test_port_that_is_taken_is_named(rig):
    with console_of(rig.config) as url:
        taken = replace(rig.config.console, port=int(url.rpartition(":")[2]))
        said = streamtrain(
            "console", "-c", rig.folder / "config.yaml", "--port", taken.port, exit_code=1
        )
    assert "change console.port" in said.stderr
