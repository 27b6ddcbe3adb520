"""Checkpoints of a fit, each of which only the very same fit can pick up."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from streamtrain.store.backends import Store, open_store

_FORMAT = 1


@dataclass(frozen=True)
class Checkpoints:
    """Files called `<rounds>.ubj`, in a folder named by a hash of all that defines the fit."""

    store: Store
    folder: str

    @classmethod
    def of(cls, path: str, start: bytes, *definition: object) -> Self:
        # A function's repr has its address, so a fit with one resumes only in the same process.
        described = json.dumps(definition, sort_keys=True, default=repr)
        digest = hashlib.sha256(described.encode() + start)
        store = open_store(path.rstrip("/") if "://" in path else Path(path).absolute())
        return cls(store, f"fit-v{_FORMAT}-{digest.hexdigest()[:24]}")

    def latest(self) -> bytes | None:
        saved = self._saved()
        return self.store.get(saved[-1]) if saved else None

    def save(self, rounds: int, booster: bytes) -> None:
        self.store.ensure()
        self.store.create(f"{self.folder}/{rounds}.ubj", booster)
        self.store.delete(self._saved()[:-1])

    def _saved(self) -> list[str]:
        paths = (Path(path) for path in self.store.list(self.folder))
        ours = [path for path in paths if path.suffix == ".ubj" and path.stem.isdecimal()]
        return [str(path) for path in sorted(ours, key=lambda path: int(path.stem))]
