"""Looks in every file of a store, listed or not, for what is left of records."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamtrain.store.door import keys_of_ids


class Traces:
    """It reads each file once, since none is ever changed but by the test's own damage."""

    def __init__(self, root):
        self._root, self._read = root, {}

    def files(self, *folders):
        """By path: the file's bytes, and its table if it is a whole one."""
        found = {}
        for top in folders or [each.name for each in self._root.iterdir()]:
            for path in filter(lambda path: path.is_file(), (self._root / top).rglob("*")):
                if (key := (path, path.stat().st_size)) not in self._read:
                    self._read[key] = _contents(path)
                found[str(path.relative_to(self._root))] = self._read[key]
        return found

    def ids_with_cards(self, listed):
        files = self.files("landed", "samples")
        tables = (table for path, (_, table) in files.items() if table and path in listed)
        return {each for t in tables if "id" in t.column_names for each in t["id"].to_pylist()}

    def with_ids(self, ids):
        keys, found = keys_of_ids(sorted(ids)), []
        for path, (content, table) in self.files().items():
            if table is None:
                is_there = path.endswith(".ids") and any(key.tobytes() in content for key in keys)
            elif "value" in table.column_names:
                is_there = not ids.isdisjoint(ids_of_dead_letters(table))
            elif "id" in table.column_names:
                is_there = not ids.isdisjoint(table["id"].to_pylist())
            else:
                is_there = "key" in table.column_names and np.isin(table["key"], keys).any()
            found += [path] * bool(is_there)
        return found

    def with_any(self, texts):
        return [
            path for path, (content, _) in self.files().items() if any(t in content for t in texts)
        ]


def ids_of_dead_letters(table):
    return [json.loads(value)["payment_id"] for value in table["value"].to_pylist()]


def _contents(path):
    content = path.read_bytes()
    with suppress(pa.ArrowException, OSError):
        if content.startswith(b"PAR1"):
            table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
            texts = (
                c.to_pylist() for c in table.flatten().columns if not pa.types.is_primitive(c.type)
            )
            return repr(list(texts)).encode(), table
    return content, None
