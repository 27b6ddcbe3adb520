"""Writes a file's names and values into CEL, where they stay text."""

import json
import re
from collections.abc import Iterable

IDENTIFIER = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_RESERVED = {
    *("as", "break", "const", "continue", "else", "false", "for", "function", "if", "import"),
    *("in", "let", "loop", "namespace", "null", "package", "record", "return", "true", "var"),
    *("void", "while", "type", "int", "uint", "double", "bool", "string", "bytes", "list", "map"),
}


def field(name: str) -> str:
    if IDENTIFIER.fullmatch(name) and _RESERVED.isdisjoint(name.split(".")):
        return name
    return f"record[{_quoted(name)}]"


def is_one_of(name: str, values: Iterable[str]) -> str:
    texts = [_quoted(value) for value in values]
    if len(texts) == 1:
        return f"{field(name)} == {texts[0]}"
    return f"{field(name)} in [{', '.join(texts)}]"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
