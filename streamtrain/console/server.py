"""Runs the console on a port."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from connectors.ports import listen
from streamtrain.config.console import ConsoleSettings
from streamtrain.config.settings import Config
from streamtrain.console.access import Access
from streamtrain.console.app import MOST_BODY_BYTES, create_app
from streamtrain.console.shared_store import SharedStore
from streamtrain.investigation.verdicts import verdict_feed

_THREADS, _POLL_SECONDS = 8, 0.2
# Longer than a verdict can wait for Kafka.
_GRACE_SECONDS = 25


@contextmanager
def running_console(config: Config, settings: ConsoleSettings) -> Iterator[str]:
    """Yields its URL. The requests that are under way finish when the block ends."""
    access = Access(settings)
    if settings.verdict_feed:
        verdict_feed(config)
    store = SharedStore(config)
    with listen(settings.host, settings.port, "console.port, or --port") as listener:
        channels: dict[int, Any] = {}
        server = create_server(
            create_app(store, access),
            map=channels,
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=MOST_BODY_BYTES,
            ident="streamtrain",
            # Flask reads none of them, and `console.user_header` may be one.
            clear_untrusted_proxy_headers=False,
        )
        stop = threading.Event()

        def serve() -> None:
            while not stop.is_set():
                wasyncore.loop(_POLL_SECONDS, use_poll=True, map=channels, count=1)

        serving = threading.Thread(target=serve, name="console")
        serving.start()
        threading.Thread(target=store.keep_warm, args=(stop,), daemon=True).start()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            yield f"http://{host}:{listener.getsockname()[1]}"
        finally:
            server.task_dispatcher.shutdown(cancel_pending=False, timeout=_GRACE_SECONDS)
            stop.set()
            serving.join()
            wasyncore.close_all(channels)
