"""How a command learns that it should end."""

import signal
import threading
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop_event() -> threading.Event:
    """Set by the first signal, so that the work in hand can finish. A second one kills."""
    stop = threading.Event()

    def request_stop(number: int, _: FrameType | None) -> None:
        signal.signal(number, signal.SIG_DFL)
        # On a thread, since this handler may have interrupted code that holds the event's lock.
        threading.Thread(target=stop.set).start()

    for number in _handled():
        signal.signal(number, request_stop)
    return stop


def interrupt_once() -> None:
    """The first signal raises KeyboardInterrupt. Later ones cannot cut the clean-up short."""

    def interrupt(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _handled():
        signal.signal(number, interrupt)


def _handled() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [number for number in _SIGNALS if not (under_nohup and number == signal.SIGHUP)]
