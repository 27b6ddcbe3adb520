"""Matches a file's column names to a schema's fields, whatever their case and spacing."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from streamtrain.errors import ConfigError, nearest
from streamtrain.records.schema import Schema

_NAMES_SHOWN = 5


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def field_names(header: Sequence[str], schema: Schema, path: Path) -> list[str]:
    """The header, with the schema's spelling for each of its fields."""
    wanted = schema.fields
    spellings = {folded(name): name for name in wanted if name not in header}
    names = [name if name in wanted else spellings.get(folded(name), name) for name in header]
    found = Counter(names)
    for name in wanted:
        if found[name] > 1:
            raise ConfigError(f"{path} has {found[name]} columns called {name}: keep one")
        meant = None if found[name] else nearest(name, set(names) - set(wanted))
        # A file may be unlabelled, but a label's near miss is more likely a slip.
        is_needed = name in schema.required_fields or (meant and name == schema.label)
        if is_needed and not found[name]:
            advice = f"did you mean {meant}?" if meant else f"it has {_listed(header)}"
            raise ConfigError(f"schema: {path} has no column {name}; {advice}")
    return names


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) + more
