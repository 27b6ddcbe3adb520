"""Saves estimators and models wherever Spark can write, alone or in a Pipeline."""

import base64
from typing import Any, Self

import msgspec
from pyspark.ml import util

from connectors.spark import internals
from streamtrain.store.formats import check_format

_FORMAT = 1
LIVE_PARAMS = ("customEval", "customObj", "evalSets", "initModel")
"""Parameters that hold objects, which JSON cannot."""


class Saveable(util.MLWritable, util.MLReadable[Any]):
    def _state(self) -> dict[str, bytes]:
        """What there is to save beside the parameters."""
        return {}

    @classmethod
    def _from_state(cls, state: dict[str, bytes]) -> Self:
        return cls()

    def write(self) -> util.MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> util.MLReader[Any]:
        return _Reader(cls)


class _Writer(util.MLWriter):
    def __init__(self, instance: Any) -> None:
        super().__init__()
        self._instance = instance

    def saveImpl(self, path: str) -> None:
        instance = self._instance
        state = {name: base64.b64encode(part).decode() for name, part in instance._state().items()}
        given = filter(instance.isSet, instance.params)
        plain = {p.name: instance.getOrDefault(p) for p in given if p.name not in LIVE_PARAMS}
        extra = {"streamtrain": {"format": _FORMAT, "state": state}}
        util.DefaultParamsWriter.saveMetadata(instance, path, self.sc, extra, plain)


class _Reader(util.MLReader[Any]):
    def __init__(self, kind: type[Saveable]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        metadata = util.DefaultParamsReader.loadMetadata(path, self.sc)
        check_format(metadata["streamtrain"]["format"], path, _FORMAT)
        instance: Any = self._kind._from_state(
            msgspec.convert(metadata["streamtrain"]["state"], dict[str, bytes])
        )
        internals.reset_uid(instance, metadata["uid"])
        util.DefaultParamsReader.getAndSetParams(instance, metadata)
        return instance
