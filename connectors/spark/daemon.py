"""Starts pyspark's Python workers, and saves each of their tasks a tenth of a second.

Before every task pyspark has Python read the index of each archive on its path again, among them
Spark's largest jar. Those that are there at the start never change.
"""

import sys
import zipimport

from pyspark import daemon

_FIXED = tuple(path for path in sys.path if path.endswith((".zip", ".jar")))
_invalidate = zipimport.zipimporter.invalidate_caches


def _invalidate_unless_fixed(importer: zipimport.zipimporter) -> None:
    if importer.archive not in _FIXED:
        _invalidate(importer)


if __name__ == "__main__":
    zipimport.zipimporter.invalidate_caches = _invalidate_unless_fixed  # type: ignore[method-assign,assignment]
    daemon.manager()  # type: ignore[no-untyped-call]
