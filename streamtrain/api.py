"""What Python users call. `streamtrain` exports all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from connectors.errors import UsageError
from streamtrain.backtest import run
from streamtrain.backtest.run import Backtest
from streamtrain.batch.score import StoredModel, scores_by_part
from streamtrain.config.settings import Config, PolicyName
from streamtrain.errors import RecordRejected
from streamtrain.records.batches import parse_records
from streamtrain.records.files.formats import DataTable
from streamtrain.records.files.options import FileOptions
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.records.times import now
from streamtrain.registry import history
from streamtrain.store.backends import open_store


class Frame(Protocol):
    """A pandas frame, an Arrow table, or any other that speaks Arrow's stream protocol."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data = str | PathLike[str] | Frame
_DEFAULTS = FileOptions()


class LoadedModel:
    """One version from a store. It is safe to share between threads.

    >>> from streamtrain import load_config, load_model
    >>> model = load_model(load_config("config.yaml"))
    >>> model.features[:2]
    ('amount', 'merchant')
    """

    def __init__(self, stored: StoredModel) -> None:
        self.version, self.features = stored.version, stored.schema.features
        self._model, self._schema = stored, stored.schema

    def score(
        self, payments: Data | Sequence[Mapping[str, object]], options: FileOptions = _DEFAULTS
    ) -> NDArray[np.float32]:
        """A score for each payment, as /predict would answer. For multiclass, a row of them.

        Each sees the store's activity as of its own time, or of the wall clock if it has none.
        A payment that /predict would refuse raises a StreamtrainError that names the field.

        >>> from streamtrain import load_config, load_model
        >>> model = load_model(load_config("config.yaml"))
        >>> model.score([{"amount": 3, "merchant": "games"}, {"amount": 250}]).shape
        (2,)
        """
        empty = np.empty((0, len(self._schema.classes)) if self._schema.classes else 0, np.float32)
        if isinstance(payments, Sequence) and not isinstance(payments, str):
            texts = pa.array(map(encode_json, payments), pa.large_binary())
            parsed = parse_records(texts, self._schema, now())
            for at in sorted([*parsed.rejections, *parsed.tombstones]):
                raise RecordRejected(f"record {at}: {parsed.rejections.get(at, 'it is deleted')}")
            return self._model(parsed.table).scores if payments else empty
        if isinstance(source := _source(payments, "payments"), DataTable) and not source.table:
            return empty
        records = replace(options, max_rejected=1).records(source, self._schema, needs_times=False)
        scores = np.concatenate([*scores_by_part(records, self._model)])
        if records.rejected:
            raise RecordRejected(f"{source}, {records.first_rejections[0]}")
        return scores


def load_model(config: Config, version: int | None = None) -> LoadedModel:
    """That version, or the live one. It needs only the store.

    >>> from streamtrain import load_config, load_model
    >>> model = load_model(load_config("config.yaml"))
    >>> [score] = model.score([{"amount": 3, "merchant": "games"}])
    >>> print(0 < score < 1)
    True
    """
    return LoadedModel(StoredModel.of(config, version))


def read_history(config: Config) -> list[dict[str, Any]]:
    """Every version, oldest first, as `history --json` prints them.

    >>> from streamtrain import load_config, read_history
    >>> first, *later = read_history(load_config("config.yaml"))
    >>> first["version"]
    1
    """
    versions = msgspec.json.encode(history.read_history(open_store(config.store)))
    return msgspec.json.decode(versions, type=list[dict[str, Any]])


def run_backtest(
    payments: Data,
    config: Config,
    labels: Data | Mapping[str, Data] | None = None,
    *,
    policies: Sequence[PolicyName] = (),
    models: Sequence[str | PathLike[str]] = (),
    against: Mapping[str, Config] | None = None,
    options: FileOptions = _DEFAULTS,
    trained_until: str | None = None,
    rules: str | PathLike[str] | None = None,
    events: Mapping[str, Data] | None = None,
) -> Backtest:
    """Replays payments as the stream would have lived them, as `backtest` does.

    With several feeds, `labels` has each one's by its name. `events` has each stream's.

    >>> from streamtrain import load_config, run_backtest
    >>> config = load_config("config.yaml")
    >>> policies = ["incremental", "frozen"]
    >>> backtest = run_backtest("payments.csv", config, "disputes.csv", policies=policies)
    >>> [contender.policy for contender in backtest.result.policies]
    ['incremental', 'frozen']
    """
    named = labels if isinstance(labels, Mapping) else {} if labels is None else {"": labels}
    reports = [(name, _source(data, name or "labels")) for name, data in named.items()]
    streams = [(name, _source(data, name)) for name, data in (events or {}).items()]
    records = options.records(
        _source(payments, "payments"), Schema.of(config), reports, events=streams
    )
    return run.run_backtest(
        records,
        config,
        policies,
        models=list(map(Path, models)),
        others=against,
        trained_until=trained_until,
        rules_path=Path(rules) if rules else None,
    )


def _source(data: Data, name: str) -> Path | DataTable:
    if isinstance(data, str | PathLike):
        return Path(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(f"{name}: give a path, a pandas frame or an Arrow table")
    try:
        return DataTable(pa.table(data), name)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"{name}: give each column one type ({error})") from error
