"""Keeps a few guides to a store's many sorted files, so that a lookup need not search each file.

Guides are a cache on this machine. Each names the files that it covers, whose names have their
checksums, so none can be out of date. A file that no guide covers is searched by itself.
"""

import fcntl
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np
import structlog

from connectors.cache import delete_abandoned, writable_cache
from connectors.folders import make_private_folder
from streamtrain.errors import DamageError
from streamtrain.records.keys import Keys
from streamtrain.store.guide_files import (
    MOST_RECORDS,
    SUFFIX,
    Guide,
    is_untouched,
    sections_of,
    write_guide,
)

LOOSE_RECORDS = 400_000
"""Up to so many are searched file by file. A small store never has a guide."""
# A machine that has no guides yet catches up over several lookups, and holds none of them up.
_RECORDS_AT_A_TIME = 4_000_000
# Each guide is over this many times all the smaller ones, so that there are few.
_GROWTH = 2

_mapped: dict[Path, dict[str, Guide]] = {}

log = structlog.get_logger()


@dataclass(frozen=True)
class Guides:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Guides":
        return cls(writable_cache() / "guides" / hashlib.sha256(name.encode()).hexdigest()[:24])

    def covering(
        self,
        wanted: Mapping[str, int],
        listed: Collection[str] | None,
        keys_of: Callable[[str], Keys],
    ) -> list[Guide]:
        """Guides to most of the `wanted` files, given with their sizes.

        Files that are not `listed` any more are forgotten on the way.
        """
        if sum(wanted.values()) < LOOSE_RECORDS:
            return []
        guides = self._open()
        if sum(_loose(wanted, guides).values()) < LOOSE_RECORDS:
            return guides
        try:
            make_private_folder(self.folder)
            # If another process is at it, this one does without meanwhile.
            with (self.folder / "lock").open("w") as lock, suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._extend(wanted, listed, keys_of)
                delete_abandoned(self.folder.parent)
        except OSError as error:
            _warn_once(self.folder, error.strerror or str(error))
        return self._open()

    def _open(self) -> list[Guide]:
        known, found = _mapped.get(self.folder, {}), {}
        for path in self.folder.glob(f"*{SUFFIX}"):
            with suppress(OSError):  # it has just been merged into another
                if is_untouched(path):
                    found[path.name] = known.get(path.name) or Guide(path)
                else:
                    path.unlink()
        _mapped[self.folder] = found
        return sorted(found.values(), key=lambda guide: -guide.starts[-1])

    def _extend(
        self,
        wanted: Mapping[str, int],
        listed: Collection[str] | None,
        keys_of: Callable[[str], Keys],
    ) -> None:
        guides = self._open()
        if not (new := dict(_read_some(_loose(wanted, guides), keys_of))):
            return
        # 1. Find what each guide is still needed for. After a kill, two may cover one file.
        is_needed: dict[Guide, list[bool]] = {}
        seen: set[str] = set()
        for guide in guides:
            is_needed[guide] = [
                path not in seen and (listed is None or path in listed or path in wanted)
                for path, _ in guide.files
            ]
            seen.update(path for path, _ in guide.files)
        sizes = {guide: int(np.diff(guide.starts) @ is_needed[guide]) for guide in guides}
        # 2. Merge the new files with the smallest guides.
        files = [(path, len(keys)) for path, keys in new.items()]
        sources = [sections_of(np.concatenate([*new.values()]), 0)]
        records = sum(rows for _, rows in files)
        replaced = []
        for guide in sorted(guides, key=sizes.__getitem__):
            if sizes[guide] > min(_GROWTH * records, MOST_RECORDS - records):
                break
            if sizes[guide]:
                sources.append(guide.sections(is_needed[guide], records))
                files += compress(guide.files, is_needed[guide])
                records += sizes[guide]
            replaced.append(guide)
        write_guide(self.folder, files, sources)
        # 3. Delete those. A process that has one mapped reads on.
        for guide in replaced:
            guide.path.unlink(missing_ok=True)


def _loose(wanted: Mapping[str, int], guides: list[Guide]) -> dict[str, int]:
    covered = {path for guide in guides for path, _ in guide.files}
    return {path: rows for path, rows in wanted.items() if path not in covered}


def _read_some(
    files: Mapping[str, int], keys_of: Callable[[str], Keys]
) -> Iterator[tuple[str, Keys]]:
    records = 0
    for path, rows in files.items():
        if records >= _RECORDS_AT_A_TIME:
            return
        # A damaged file stays loose, and stops only the lookups that meet the damage.
        with suppress(DamageError):
            yield path, keys_of(path)
            records += rows


@cache
def _warn_once(folder: Path, reason: str) -> None:
    log.warning(
        "lookups by id are slower without their cache: check its permissions and free space",
        folder=str(folder),
        reason=reason,
    )
