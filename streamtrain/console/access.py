"""Decides who may see the console and who may act in it. Every request passes here first."""

import hashlib
import hmac
import ipaddress
import re
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import structlog
from flask import Flask, Response, abort, g, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSessionInterface
from flask.typing import ResponseReturnValue

from streamtrain.config.console import EVERYONE, ConsoleSettings
from streamtrain.errors import ConfigError
from streamtrain.store.authors import author

LEAST_TOKEN_LENGTH = 16
_SIGNED_IN_FOR = timedelta(hours=12)
_FORM_COOKIE = "streamtrain_form"
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
# Trying a rule changes nothing either, but its matches could spell out a masked number.
_OPEN_TO_VIEWERS = ("search.search", "sign_out")

log = structlog.get_logger()


class ConsoleUser(NamedTuple):
    name: str
    may_act: bool


class Access:
    """Building one refuses settings that would leave the console open to others."""

    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings = settings
        self._public = urlsplit((settings.url or "").lower())
        is_local = _is_loopback(settings.host) and _is_loopback(self._public.hostname or "::1")
        if not (is_local or settings.has_sign_in):
            raise ConfigError(
                "console: it shows personal data and stops payments, so off loopback it needs a "
                "sign-in; set console.tokens, or console.user_header and trusted_proxies"
            )
        self._tokens = {
            user: token.reveal(f"console.tokens.{user}").strip().encode()
            for user, token in settings.tokens.items()
        }
        for user, token in self._tokens.items():
            if len(token) < LEAST_TOKEN_LENGTH:
                raise ConfigError(
                    f"console.tokens.{user}: it could be guessed; make one of at least "
                    f"{LEAST_TOKEN_LENGTH} characters, as with `openssl rand -hex 24`"
                )
        if len(set(self._tokens.values())) < len(self._tokens):
            raise ConfigError("console.tokens: two users have one token; give each their own")
        self._proxies = [ipaddress.ip_network(each) for each in settings.trusted_proxies]

    def guard(self, app: Flask) -> None:
        # Replicas then agree, and a change of any token signs everyone out.
        material = repr(sorted(self._tokens.items())).encode()
        app.secret_key = (
            hashlib.sha256(material).digest() if self._tokens else secrets.token_bytes()
        )
        app.config.update(
            # Consoles on one host share their cookies, whatever their ports.
            SESSION_COOKIE_NAME=f"streamtrain_session_{self._settings.port}",
            SESSION_COOKIE_SAMESITE="Lax",
            PERMANENT_SESSION_LIFETIME=_SIGNED_IN_FOR,
        )
        app.session_interface = _Sessions()
        app.before_request(self._admit)
        app.after_request(_with_form_cookie)
        if self._tokens:
            app.add_url_rule("/sign-in", "sign_in", self._sign_in, methods=["POST"])
            app.add_url_rule("/sign-out", "sign_out", _sign_out, methods=["POST"])

    def _admit(self) -> ResponseReturnValue | None:
        g.user = None
        if request.endpoint == "health":
            return None
        # 1. A name that is not ours may be another site's, pointed at this address.
        host = _host_name(request.host)
        if not (_is_loopback(host) or host in (self._public.hostname, self._settings.host.lower())):
            abort(421, "The console does not answer under this name. Set console.url to use it.")
        g.is_https = self._public.scheme == "https" and host == self._public.hostname

        # 2. Another site, or another port of this host, gets the same answer whatever it asks.
        if not self._is_from_here():
            onward = _own_path() if request.method == "GET" else "/"
            return render_template("other_site.html", onward=onward), 403
        known = request.cookies.get(_FORM_COOKIE, "")
        g.form_token = known if re.fullmatch(r"[0-9a-f]{32}", known) else secrets.token_hex(16)
        sent = request.form.get("form_token", "").encode()
        if request.method == "POST" and not hmac.compare_digest(sent, g.form_token.encode()):
            abort(403, "That form is out of date, so nothing was changed. Reload it and try again.")

        # 3. Who is it?
        if request.endpoint == "sign_in":
            return None
        if not (name := self._user_name()):
            if not self._tokens:
                abort(401, "Open the console through the proxy that signs you in.")
            is_lost = request.method == "POST"
            problem = "You were signed out, so what you sent was not taken." if is_lost else None
            return _sign_in_page("/" if is_lost else _own_path(), problem)
        analysts = self._settings.analysts
        may_act = not self._settings.has_sign_in or name in analysts or EVERYONE in analysts
        g.user = ConsoleUser(name, may_act)

        # 4. A new form is closed to viewers unless it is listed.
        if request.method == "POST" and not may_act and request.endpoint not in _OPEN_TO_VIEWERS:
            abort(403, "You are a viewer, so nothing was changed. console.analysts may act.")
        return None

    def _is_from_here(self) -> bool:
        """Browsers say where a request comes from, in headers that no page can set."""
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return False
        origin = request.headers.get("Origin", "").lower()
        host = request.host.lower()
        ours = (
            f"http://{host}",
            f"https://{host}",
            f"{self._public.scheme}://{self._public.netloc}",
        )
        return not origin or origin in ours

    def _user_name(self) -> str | None:
        if self._tokens:
            return name if (name := session.get("user")) in self._tokens else None
        if header := self._settings.user_header:
            peer = ipaddress.ip_address((request.remote_addr or "0.0.0.0").partition("%")[0])
            peer = getattr(peer, "ipv4_mapped", None) or peer
            name = request.headers.get(header, "").encode("latin-1").decode(errors="replace")
            # With a comma, the proxy has added its own to a name that the client sent.
            is_trusted = any(peer in network for network in self._proxies) and "," not in name
            return name.strip() if is_trusted else None
        return author()

    def _sign_in(self) -> ResponseReturnValue:
        given = request.form.get("token", "").strip().encode()
        users = [user for user, token in self._tokens.items() if hmac.compare_digest(given, token)]
        onward = request.form.get("onward", "/")
        onward = onward if _OWN_PATH.fullmatch(onward) else "/"
        if not users:
            log.warning("a sign-in with a wrong token", peer=request.remote_addr)
            return _sign_in_page(onward, "That is nobody's token.")
        session.clear()
        session["user"] = users[0]
        log.info("signed in", user=users[0])
        return redirect(onward, 303)


class _Sessions(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        """A proxy ends TLS, so only the name tells. A forwarded port has none."""
        return bool(g.get("is_https"))


def _sign_in_page(onward: str, problem: str | None) -> ResponseReturnValue:
    return render_template("sign_in.html", onward=onward, problem=problem), 401


def _sign_out() -> ResponseReturnValue:
    session.clear()
    return redirect(url_for("overview.overview"), 303)


def _with_form_cookie(response: Response) -> Response:
    """A form must send its value back, which another site can neither read nor guess."""
    if (token := g.get("form_token")) and token != request.cookies.get(_FORM_COOKIE):
        response.set_cookie(_FORM_COOKIE, token, httponly=True, samesite="Lax", secure=g.is_https)
    return response


def _own_path() -> str:
    query = quote(request.query_string, safe="=&%+")
    return quote(request.path) + (f"?{query}" if query else "")


def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
