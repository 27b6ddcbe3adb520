"""Regular expressions, in RE2 as CEL has them. The library would compile one at every use."""

from functools import lru_cache
from typing import Any

import re2

from streamtrain.expressions.syntax import Node

_MOST_BYTES = 2**21


def compiled_pattern(pattern: Node) -> Any:
    try:
        return _compiled(pattern.value)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        if "too large" in cause or "repetition size" in cause:
            raise pattern.mistake("its pattern repeats too much; use + or *") from None
        raise pattern.mistake(f"its pattern is not RE2 ({cause[:100]})") from None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _MOST_BYTES
    return re2.compile(pattern.encode(), options)
