"""Results go to standard output, and logs to standard error."""

import logging
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import msgspec
import structlog
from structlog.typing import EventDict

from connectors.errors import UsageError

# A terminal obeys these: control characters, and marks that break or reorder a line.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """In a spelling that JSON and YAML's quoted text both read as the character itself."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(*lines: str, file: TextIO | None = None) -> None:
    """Every command prints through this, since a line may hold a record's text."""
    print(*map(escaped, lines), sep="\n", file=file, flush=True)


def configure_logs() -> None:
    """Formats logs for a person on a terminal, and as JSON lines anywhere else."""
    on_terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if on_terminal else "iso", not on_terminal),
            *([_with_escapes] if on_terminal else []),
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer(sort_keys=False)
            if on_terminal
            else structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    # These repeat, at length and with tracebacks, faults that we report in one line.
    for library in ("py4j", "kafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    warnings.showwarning = lambda message, *_: structlog.get_logger().warning(str(message))
    logging.getLogger().addHandler(_Forwarder())


def _with_escapes(_: object, __: str, event: EventDict) -> EventDict:
    """JSON escapes for itself, and the console's renderer does not."""
    return {key: escaped(v) if isinstance(v, str) else v for key, v in event.items()}


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if "py4j" not in record.pathname:  # it also writes to the root logger
            structlog.get_logger().log(record.levelno, self.format(record), source=record.name)


def print_json(document: object) -> None:
    say(*msgspec.json.format(msgspec.json.encode(document)).decode().split("\n"))


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Plain columns, never wrapped or cut, so that grep and awk work on them."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3f}"
        case _:
            return escaped(str(value))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}", file=sys.stderr)


def prepare_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """Fails now, and not after minutes of work."""
    if output.is_dir() or output.resolve() in (path.resolve() for path in inputs if path):
        raise UsageError(f"{output} is a folder or one of the inputs: choose another file to write")
    output.parent.mkdir(parents=True, exist_ok=True)
