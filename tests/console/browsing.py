"""A real Chromium on the console's pages, and a client that reads them without one."""

import re
from contextlib import contextmanager
from dataclasses import replace
from html import unescape
from urllib.parse import quote

from playwright.sync_api import sync_playwright

from streamtrain.console.access import Access
from streamtrain.console.app import create_app
from streamtrain.console.server import running_console
from streamtrain.console.shared_store import SharedStore
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.records.hashing import KeyHasher
from streamtrain.store.commits.actions import RulesApplied
from tests.console import world
from tests.tools import chromium

TOKENS = {"ana": "ana-0123456789abcdef", "ben": "ben-0123456789abcdef", "vi": "vi-0123456789abcdef"}
SIGN_IN = {"tokens": TOKENS, "analysts": ["ana", "ben"]}
_PATIENCE_MS = 120_000


@contextmanager
def chromium_browser():
    with sync_playwright() as playwright:
        # No name but loopback's resolves, so the browser asks nothing of any other host.
        only_here = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium(), args=[only_here])
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, url, user=None, width=1200):
    context = browser.new_context(base_url=url, viewport={"width": width, "height": 800})
    context.set_default_timeout(_PATIENCE_MS)
    page = context.new_page()
    page.goto("/surges")
    if user:
        page.get_by_label("Your token").fill(TOKENS[user])
        press(page, "Sign in")
    return page


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def follow(page, name):
    press(page, name, "link")


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    press(page, "Search")


def text_of(page):
    return " ".join(page.locator("body").inner_text().split())


def rows_of(page, table):
    rows = page.locator(f"table.{table} tbody tr").all_inner_texts()
    return [[cell.strip() for cell in row.split("\t")] for row in rows]


def console_of(config):
    return running_console(config, replace(config.console, port=0))


class Visitor:
    """It fills in the form's token, as a browser would."""

    def __init__(self, config, user=None):
        self.client = create_app(SharedStore(config), Access(config.console)).test_client()
        self.client.get("/search")
        if user:
            assert self.post("/sign-in", token=TOKENS[user]).status_code == 303

    def get(self, path, **options):
        return self.client.get(path, **options)

    def post(self, path, headers=None, **form):
        token = self.client.get_cookie("streamtrain_form").value
        return self.client.post(path, data={"form_token": token} | form, headers=headers)

    def read(self, path, status=200):
        reply = self.get(path)
        assert reply.status_code == status, words_of(reply)
        return words_of(reply)


def words_of(reply):
    return " ".join(unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", reply.text)).split())


def key_path(rig, entity, key):
    return f"/keys/{entity}/{KeyHasher(rig.state.secret).of_key([key]):016x}"


def send_to_review(rig, when="amount > 40"):
    rig.act(RulesApplied(checked_rules([WrittenRule("large", when, "review")], rig.config)))


def every_page(rig):
    """By name, the address of each kind of page in a filled store."""
    surge = rig.state.surges[-1]
    return {
        "overview": "/",
        "surges": "/surges",
        "surge": f"/surges/{surge.entity}/{surge.key:016x}/{surge.since}",
        "search": "/search",
        "payment": "/payment?id=p3-17",
        "hostile payment": f"/payment?id={quote(world.HOSTILE_ID)}",
        "account": key_path(rig, "account", "a1"),
        "card": key_path(rig, "card", world.card(1)),
        "hostile key": key_path(rig, "device", world.HOSTILE),
        "shop": key_path(rig, "shop", world.SHOP),
        "reviews": "/reviews",
        "rules": "/rules",
        "rule": "/rule?name=large",
        "new rule": "/rule",
        "lists": "/lists",
        "changes": "/changes",
    }
