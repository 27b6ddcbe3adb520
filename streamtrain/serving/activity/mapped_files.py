"""Reads the checkpoint from copies of its files on local disk, which the system pages in."""

import hashlib
import os
import tempfile
import time
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import structlog

from connectors.cache import cache_dir, delete_abandoned
from connectors.folders import make_private_folder
from streamtrain.features.aggregates.series import KeyState, Series, overruled
from streamtrain.features.aggregates.states import StateFiles, as_series
from streamtrain.features.aggregates.stored_states import RunRanges, StoredStates, Wanted
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import Keys, hash_text
from streamtrain.serving.activity.state_source import StateSource, TableRuns
from streamtrain.store.activity import Table
from streamtrain.store.backends import Store
from streamtrain.store.formats import StoredFile
from streamtrain.store.guide_files import places_in
from streamtrain.store.sorted_files import Records, SortedFile, SortedFiles, prefixes

# Below this many keys for each file, NumPy's cost for a call outweighs its speed.
_FEW_KEYS_A_FILE = 10

log = structlog.get_logger()


class _MappedFile:
    def __init__(self, files: SortedFiles, listed: SortedFile, content: pa.Buffer | bytes) -> None:
        self.is_mapped = not isinstance(content, bytes)
        self.nbytes = len(content)
        self._sort_keys, self._records = files.parts_of(listed, memoryview(content))
        self._size = files.dtype.itemsize
        # Several times quicker than NumPy for one key.
        self._prefixes = self._sort_keys.view(np.uint8).data.cast("I")
        self._bytes = self._records.view(np.uint8).data
        self._keys = self._bytes.cast("Q")[:: self._size // 8]

    def state(self, key: int) -> bytes:
        sort_keys, prefix = self._prefixes, key >> 32
        first = bisect_left(sort_keys, prefix)
        if first == len(sort_keys) or sort_keys[first] != prefix:
            return b""
        end = first + 1
        if end < len(sort_keys) and sort_keys[end] == prefix:
            end = bisect_right(sort_keys, prefix, end)
        first = bisect_left(self._keys, key, first, end)
        end = bisect_right(self._keys, key, first, end)
        return self._bytes[first * self._size : end * self._size].tobytes()

    def find(self, keys: Keys) -> Records:
        sought = np.unique(prefixes(keys))
        ends = (np.searchsorted(self._sort_keys, sought, side) for side in ("left", "right"))
        records = self._records[places_in(*ends)]
        return np.asarray(records[is_among(records["key"], keys)])


class _MappedStates(StoredStates):
    def __init__(self, runs: TableRuns, files: Mapping[StoredFile, _MappedFile]) -> None:
        self._runs: dict[str, list[tuple[RunRanges, list[_MappedFile]]]] = {}
        """By table, the latest first."""
        for table, own in runs.items():
            ranges = map(RunRanges, reversed(own))
            self._runs[table.name] = [(r, [files[f.file] for f in r.files]) for r in ranges]

    def states(self, wanted: Sequence[Wanted]) -> list[KeyState]:
        return [self._state(table, key) for table, key in wanted]

    def _state(self, table: str, key: int) -> bytes:
        state = b""
        for ranges, files in self._runs.get(table, ()):
            for place in ranges.places(key):
                state += files[place].state(key)
            if state:
                break
        return state

    def find(self, table: Table, keys: Keys) -> Series | None:
        runs = self._runs.get(table.name, [])
        if not runs or len(keys) < _FEW_KEYS_A_FILE * max(len(files) for _, files in runs):
            return super().find(table, keys)
        sort_keys, by_run = prefixes(keys), []
        for ranges, files in reversed(runs):
            firsts = np.searchsorted(sort_keys, [each.low for each in ranges.files])
            ends = np.searchsorted(sort_keys, [each.high for each in ranges.files], "right")
            spans = zip(files, firsts, ends, strict=True)
            by_run.append(as_series(table, (f.find(keys[a:b]) for f, a, b in spans if a < b)))
        return overruled(by_run)


class MappedFiles(StateSource):
    """Even a folder's files are copied: a mapped volume that went away would end the process.

    Servers may share the folder, since a file's name has its checksum.
    """

    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store = store
        parent = (folder or cache_dir()) / "checkpoints"
        self._folder = parent / f"{hash_text(str(store.root)):016x}"
        self._files: dict[StoredFile, _MappedFile] = {}
        self._has_warned = False

    @property
    def held_bytes(self) -> int:
        return sum(each.nbytes for each in self._files.values() if not each.is_mapped)

    @property
    def mapped_bytes(self) -> int:
        return sum(each.nbytes for each in self._files.values() if each.is_mapped)

    def open(self, runs: TableRuns) -> StoredStates:
        wanted = {
            listed.file: (StateFiles(self._store, table).files, listed)
            for table, own in runs.items()
            for run in own
            for listed in run.files
        }
        # First, to make room. Requests read on in those that are mapped.
        self._delete_all_but({_name(file) for file in wanted})
        files = {
            file: self._files.get(file) or _MappedFile(*own, self._content(file))
            for file, own in wanted.items()
        }
        self._files = files
        return _MappedStates(runs, files)

    def _content(self, file: StoredFile) -> pa.Buffer | bytes:
        path = self._folder / _name(file)
        with suppress(OSError), path.open("rb") as copy:
            # Read and not mapped, so that a faulty disk gives an error and not a signal.
            if hashlib.file_digest(copy, "sha256").hexdigest() == file.sha256:
                return _mapped(path)
        content = self._store.read_file(file)
        try:
            make_private_folder(self._folder)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as draft:
                draft.write(content)
                draft.flush()
                path.unlink(missing_ok=True)
                with suppress(FileExistsError):
                    os.link(draft.name, path)
                return _mapped(Path(draft.name))
        except OSError as error:
            if not self._has_warned:
                reason = f"{self._folder}: {error.strerror or error}; set serving.cache_dir"
                log.warning("holding the checkpoint in memory, and not on disk", reason=reason)
            self._has_warned = True
            return content

    def _delete_all_but(self, names: set[str]) -> None:
        hour_ago = time.time() - 3600
        with suppress(OSError):
            for path in self._folder.iterdir():
                # Another server may be writing one whose name has a dot.
                is_a_draft = path.name.startswith(".") and path.stat().st_mtime > hour_ago
                if path.name not in names and not is_a_draft:
                    path.unlink(missing_ok=True)
            self._folder.touch()
        with suppress(OSError):
            delete_abandoned(self._folder.parent)


def _name(file: StoredFile) -> str:
    return PurePosixPath(file.path).name


def _mapped(path: Path) -> pa.Buffer:
    """Python's own mmap would keep a descriptor open for each of thousands of files."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()
