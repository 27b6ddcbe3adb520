"""Checkpoints of a fit, each of which only the very same fit can pick up."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xgboost

from connectors.storage import Store
from streamtrain.boosting.trees import booster_bytes, load_booster
from streamtrain.registry.formats import FORMAT


@dataclass(frozen=True)
class Checkpoints:
    """Files called `<rounds>.ubj`, in a folder named by a hash of all that defines the fit."""

    folder: Path

    @classmethod
    def of(cls, path: str, start: xgboost.Booster | None, *definition: object) -> Self:
        digest = hashlib.sha256(json.dumps([xgboost.__version__, *definition]).encode())
        digest.update(b"" if start is None else booster_bytes(start))
        return cls(Path(path).absolute() / f"fit-v{FORMAT}-{digest.hexdigest()[:24]}")

    def latest(self) -> xgboost.Booster | None:
        saved = self._saved()
        return load_booster(saved[-1].read_bytes()) if saved else None

    def save(self, booster: xgboost.Booster) -> None:
        store = Store(self.folder)
        store.ensure()
        store.create(f"{booster.num_boosted_rounds()}.ubj", booster_bytes(booster))
        for superseded in self._saved()[:-1]:
            superseded.unlink(missing_ok=True)

    def _saved(self) -> list[Path]:
        ours = [path for path in self.folder.glob("*.ubj") if path.stem.isdecimal()]
        return sorted(ours, key=lambda path: int(path.stem))
