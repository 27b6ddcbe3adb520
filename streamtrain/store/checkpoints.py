"""Checkpoints of a fit, each of which only the very same fit can pick up."""

import hashlib
import json
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from streamtrain.store.backends import Store, open_store

_FORMAT = 1

_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class Checkpoints:
    """Files called `<rounds>.ubj`, in a folder named by a hash of all that defines the fit."""

    store: Store
    folder: str

    @classmethod
    def of(cls, path: str, start: bytes, *definition: object) -> Self:
        described = json.dumps(definition, sort_keys=True, default=_described)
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


def _described(value: object) -> object:
    """What stands for a value that is not JSON, such as a custom objective.

    Nothing shows what a function does, and a later one may get its address. So each has a random
    name for as long as it lives, and a fit with one resumes only in the same process.
    """
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    name = uuid.uuid4().hex
    with suppress(TypeError):  # it cannot be hashed or weakly referred to, and never resumes
        name = _names.setdefault(value, name)
    return name
