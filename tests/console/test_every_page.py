"""Each page in a real browser: wide and narrow, empty, full and in error, and by keyboard."""

import shutil
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from tests.console import world
from tests.console.browsing import (
    Visitor,
    chromium_browser,
    console_of,
    every_page,
    follow,
    key_path,
    new_page,
    press,
    rows_of,
    search,
    send_to_review,
    text_of,
)
from tests.payments import make_config
from tests.rig import Rig

MENU = ["/", "/surges", "/search", "/reviews", "/rules", "/rule", "/lists", "/changes"]
CONTROLS = "a[href], button, input:not([type=hidden]), select, textarea, summary"


@pytest.fixture(scope="module")
def browser():
    with chromium_browser() as running:
        yield running


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    rig = world.filled_rig(tmp_path_factory.mktemp("pages"), send_to_review)
    change_list(rig.config, ChosenKeys(f"device={world.HOSTILE}"), "block", "1d", "<b>why</b>")
    return rig


@pytest.fixture
def rig(filled, tmp_path, monkeypatch):
    monkeypatch.setattr("streamtrain.trainer.status._BROKER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("streamtrain.investigation.verdicts._KAFKA_SECONDS", 1)
    shutil.copytree(filled.config.store, tmp_path / "state")
    return Rig(tmp_path, **world.SETTINGS)


def visit(page, path, status=200):
    """Whatever it shows, it fits the window and each control has a name."""
    assert page.goto(path).status == status, text_of(page)
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    unnamed = "all => all.filter(e => !(e.textContent.trim() || e.ariaLabel || e.labels?.length))"
    assert page.eval_on_selector_all(CONTROLS, f"{unnamed}.map(e => e.outerHTML)") == []
    return text_of(page)


def tab_to(page, selector):
    for _ in range(300):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"no Tab reaches {selector}")


def enter(page):
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_full_pages_fit_fetch_nothing_and_keep_text_as_text(browser, rig):
    with console_of(rig.config) as url:
        page, fetched, complaints = new_page(browser, url), [], []
        page.on("request", lambda request: fetched.append(request.resource_type))
        page.on("console", lambda message: complaints.append(message.text))
        texts = {}
        for name, path in every_page(rig).items():
            texts[name] = visit(page, path)
            assert page.locator("img, script, main td b:text('why')").count() == 0
    assert (set(fetched), complaints) == ({"document"}, [])
    with_it = {name for name, text in texts.items() if world.HOSTILE in text}
    assert with_it >= {"hostile payment", "hostile key", "account", "lists", "changes"}
    assert "<b>why</b>" in texts["changes"]
    assert "Kafka could not be reached" in texts["overview"]


def test_tab_reaches_every_control_of_every_page(browser, rig):
    mark = "all => all.filter(e => e.checkVisibility()).forEach(e => e.dataset.left = 1)"
    unmark = "addEventListener('focusin', event => delete event.target.dataset.left)"
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        for path in every_page(rig).values():
            page.goto(path)
            # Arrow keys move among radio buttons.
            page.eval_on_selector_all(f":is({CONTROLS}):not([type=radio]:not(:checked))", mark)
            page.evaluate(unmark)
            for _ in range(page.locator("[data-left]").count() + 10):
                page.keyboard.press("Tab")
            assert page.locator("[data-left]").count() == 0, path


def test_key_is_found_and_blocked_by_keyboard_alone(browser, rig):
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        tab_to(page, "[type=search]")
        page.keyboard.type(world.DEVICE)
        enter(page)
        tab_to(page, "[type=radio]")
        page.keyboard.press("ArrowDown")
        tab_to(page, "[name=note]")
        page.keyboard.type("card testing")
        enter(page)
        assert "1 device is blocked for 1d" in text_of(page)
    assert rig.state.controls.listings[-1].note == "card testing"


def test_long_lists_are_paged(browser, rig, tmp_path):
    (tmp_path / "keys.txt").write_text("".join(f"a{n}\n" for n in range(100, 170)))
    change_list(rig.config, ChosenKeys("account", file=tmp_path / "keys.txt"), "allow")
    own = [p for p in world.payments() if p["device"] == world.DEVICE]
    with console_of(rig.config) as url:
        page = new_page(browser, url)

        def all_rows(path, table, onward):
            page.goto(path)
            pages = [rows_of(page, table)]
            while page.get_by_role("link", name=onward, exact=True).count():
                follow(page, onward)
                pages.append(rows_of(page, table))
            assert len(pages) > 1
            return [row for rows in pages for row in rows]

        surge = every_page(rig)["surge"]
        ids = [row[2] for row in all_rows(surge, "events", "Older")]
        assert ids == [payment["payment_id"] for payment in reversed(own)]
        links = all_rows(surge, "links", "Next")
        assert len(links) == len({p[name] for p in own for name in ("account", "card", "shop")})
        assert len({row[1] for row in all_rows("/lists", "listed", "Next")}) == 71
        losses = [float(row[1]) for row in all_rows("/reviews", "queue", "Next")]
        assert losses == sorted(losses, reverse=True)


@pytest.mark.parametrize("settings", [{}, world.SETTINGS], ids=["no entity", "entities"])
def test_empty_pages_say_so(browser, tmp_path, settings):
    config = make_config(tmp_path, **settings)
    with console_of(config) as url:
        page = new_page(browser, url)
        texts = {path: visit(page, path) for path in MENU}
        assert "None is live yet" in texts["/"]
        assert "Nothing is waiting" in texts["/reviews"]
        assert "No rule is in force" in texts["/rules"]
        assert "No key is listed" in texts["/lists"]
        search(page, "anything")
        assert "No payment has that id" in text_of(page)
        assert "has not landed" in visit(page, "/payment?id=absent", 404)
        page.goto("/rule")
        page.get_by_label("Name").fill("r")
        page.get_by_label("When").fill("amount > 5")
        press(page, "Try it")
        assert "nothing to try it on" in text_of(page)
    assert not config.store.exists()


def test_wrong_addresses_get_a_page_that_says_why(browser, rig):
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        for path in ("/nowhere", "/keys/card/41", "/keys/fish/" + "1" * 16, "/rule?name=absent"):
            assert "Not found" in visit(page, path, 404)
        for path in ("/reviews?page=0", "/?windows=x", f"{key_path(rig, 'shop', 's1')}?skip=-1"):
            assert "wrong value" in visit(page, path, 400)
        assert "Previous" in visit(page, "/reviews?page=900")


@pytest.mark.parametrize("folder", ["landed", "index", "activity", "monitoring", "commits"])
def test_damaged_store_is_named_and_pages_return_with_a_backup(browser, rig, folder):
    pages, visitor = every_page(rig), Visitor(rig.config)
    backup = {path: path.read_bytes() for path in (rig.config.store / folder).iterdir()}
    for path in backup:
        path.write_bytes(b"damaged")
    statuses = {path: visitor.get(path).status_code for path in pages.values()}
    assert {503} <= set(statuses.values()) <= {200, 503}
    failing = [path for path, status in statuses.items() if status == 503]
    assert all("streamtrain verify --repair" in visitor.read(path, 503) for path in failing)
    with console_of(rig.config) as url:
        assert "verify --repair" in visit(new_page(browser, url), failing[-1], 503)
    for path, content in backup.items():
        path.write_bytes(content)
    assert {visitor.get(path).status_code for path in failing} == {200}


def test_verdict_that_kafka_lacks_stays_in_sight(browser, rig):
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        page.goto("/reviews")
        first = rows_of(page, "queue")[0][0]
        press(page, f"Fraud: {first}")
        alert = page.get_by_role("alert").inner_text()
        assert "has not reached Kafka" in alert
        assert "does not answer" in alert
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        assert "Verdicts that have not reached Kafka: 1" in visit(page, "/")
        assert f"{first} not sent" in visit(page, "/reviews")


def test_verdict_on_a_damaged_log_is_refused_aloud_until_a_repair(browser, rig):
    with console_of(rig.config) as url:
        page = new_page(browser, url)
        page.goto("/payment?id=p3-30")
        (rig.config.store / "verdicts").mkdir()
        (rig.config.store / "verdicts" / "000000000001.json").write_text("damaged")
        press(page, "Good: p3-30")
        assert "Your verdict is not done" in text_of(page)
        assert "verify --repair" in text_of(page)
        [fault] = examine(rig.store).faults()
        assert fault.path.startswith("verdicts/")
        assert "verdict log" in repair_store(rig.config, examine(rig.store))[0]
        assert examine(rig.store).faults() == []
        assert "Nobody has given one" in visit(page, "/payment?id=p3-30")


def test_another_sites_page_can_neither_act_nor_look(browser, rig):
    with console_of(rig.config) as url:
        page, target = new_page(browser, url), url + key_path(rig, "device", world.DEVICE)
        # Ports share cookies, so another server on this host could learn even the form's token.
        [token] = (each["value"] for each in page.context.cookies() if "form" in each["name"])
        html = f"""<a href="{target}">look</a><iframe src="{target}"></iframe>
            <form method=post action="{target}"><input type=hidden name=form_token value={token}>
            <button name=action value=block>act</button></form>"""

        class Site(BaseHTTPRequestHandler):
            def do_GET(self):
                self.wfile.write(
                    f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{html}".encode()
                )

        with ThreadingHTTPServer(("127.0.0.1", 0), Site) as other:
            Thread(target=other.serve_forever).start()
            try:
                for host in ("evil.test", "127.0.0.1"):
                    for name, role in (("act", "button"), ("look", "link")):
                        page.goto(f"http://{host}:{other.server_port}")
                        assert world.DEVICE not in page.frames[1].content()
                        press(page, name, role)
                        assert text_of(page).startswith("You came from another site")
            finally:
                other.shutdown()
        follow(page, "Open the console")
        assert f"The device {world.DEVICE}" in text_of(page)
        assert page.goto(target.replace("127.0.0.1", "rebound.test")).status == 421
    assert len(rig.state.controls.listings) == 1
