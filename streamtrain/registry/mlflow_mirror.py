"""Logs and registers each promoted version in MLflow, on a thread that no step waits for."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import structlog
import xgboost
import yaml

from streamtrain.boosting.naming import unnameable
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError, DamageError
from streamtrain.records.times import now
from streamtrain.registry.export import write_exported
from streamtrain.registry.history import VersionSummary, read_history
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Version
from streamtrain.store.commits.log import CommitLog

_POLL_SECONDS, _RETRY_SECONDS, _LAST_TRY_SECONDS = 1, 10, 60
_KEY_TAG, _LIVE_ALIAS = "streamtrain.key", "live"
# A kept version's entry is about this near the end of the log. One that is not has fewer figures.
_ENTRIES_READ = 500
# The client reads these as it goes. We try again ourselves, and send nothing to its maker.
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

log = structlog.get_logger()


def check_installed(config: Config) -> None:
    if config.mlflow and not find_spec("mlflow"):
        raise ConfigError("mlflow: install the extra, with pip install 'streamtrain[mlflow]'")


@contextmanager
def mirroring(config: Config, once: bool) -> Iterator[None]:
    """With `once`, it gets a last try when the block ends. What it misses is sent next time."""
    if config.mlflow is None:
        yield
        return
    stop = threading.Event()
    thread = threading.Thread(target=MlflowMirror(config).follow, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    thread.join(_LAST_TRY_SECONDS if once else 0)


class MlflowMirror:
    def __init__(self, config: Config) -> None:
        assert config.mlflow is not None
        self._settings, self._store = config.mlflow, open_store(config.store)
        self._name = config.mlflow.registered_model or config.name
        self._experiment = config.mlflow.experiment or config.name
        self._commits, self._live = CommitLog(self._store), ""
        self._registered: dict[int, str] = {}
        """MLflow's number for each of our versions that it has."""
        self._summaries: dict[int, VersionSummary] = {}
        self._read_through = 0

    def follow(self, stop: threading.Event) -> None:
        is_last, was_down = False, False
        while not is_last:
            is_last = stop.is_set()
            try:
                self.catch_up()
                was_down = False
            except Exception as error:  # noqa: BLE001  (nothing here may stop training)
                if not was_down:
                    log.warning(
                        "MLflow is behind, and will be tried again", reason=str(error)[:300]
                    )
                was_down = True
            stop.wait(_RETRY_SECONDS if was_down else _POLL_SECONDS)

    def catch_up(self) -> None:
        state = self._commits.refresh()
        kept, live = state.versions.kept, state.live
        self._registered = {n: theirs for n, theirs in self._registered.items() if n in kept}
        if due := [v for n, v in sorted(kept.items()) if v.promoted and n not in self._registered]:
            after = max(self._read_through, state.entries - _ENTRIES_READ)
            known = self._summaries | {s.version: s for s in read_history(self._store, after)}
            self._summaries = {n: summary for n, summary in known.items() if n in kept}
            self._read_through = state.entries
        for version in due:
            with suppress(DamageError):
                self._registered[version.number] = self._register(version)
        if live and (theirs := self._registered.get(live.number, self._live)) != self._live:
            self._client.set_registered_model_alias(self._name, _LIVE_ALIAS, theirs)
            self._live = theirs

    @cached_property
    def _client(self) -> Any:
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        return MlflowClient(self._settings.tracking_uri, self._settings.tracking_uri)

    def _register(self, version: Version) -> str:
        """Goes on from wherever an earlier try stopped, so that nothing is registered twice."""
        client, key = self._client, f"{version.number}-{version.model.booster.sha256}"
        found = client.get_experiment_by_name(self._experiment)
        experiment = found.experiment_id if found else client.create_experiment(self._experiment)
        tags = {_KEY_TAG: key, "streamtrain.version": str(version.number)}
        runs = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
        run = (
            runs[0]
            if runs
            else client.create_run(experiment, None, tags, f"version {version.number}")
        )
        run_id, summary = run.info.run_id, self._summaries.get(version.number)
        for registered in client.search_model_versions(f"run_id = '{run_id}'"):
            if registered.name == self._name:
                return str(registered.version)
        self._log(run_id, version, summary)
        self._create_model()
        source, reason = f"{run.info.artifact_uri}/model", summary and summary.reason
        return str(
            client.create_model_version(
                self._name, source, run_id, tags, description=reason
            ).version
        )

    def _create_model(self) -> None:
        from mlflow import MlflowException

        try:
            self._client.create_registered_model(self._name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    def _log(self, run_id: str, version: Version, summary: VersionSummary | None) -> None:
        from mlflow.entities import Metric, Param

        fit, at = version.fit, now() // 1000
        figures = {"train_seconds": fit.seconds, "train_rows": fit.rows, "rounds": fit.rounds}
        figures |= msgspec.to_builtins(summary.quality) if summary else {}
        figures |= {
            f"gate_{k}": v for k, v in (msgspec.to_builtins(version.comparison) or {}).items()
        }
        given = fit.parameters | {"mode": fit.mode, "cause": fit.cause, "parent": version.parent}
        self._client.log_batch(
            run_id,
            [
                Metric(k, v, at, version.number)
                for k, v in figures.items()
                if isinstance(v, int | float)
            ],
            [Param(name, str(value)) for name, value in given.items()],
        )
        with tempfile.TemporaryDirectory() as folder:
            model = read_model(self._store, version)
            named = not unnameable(model.encoding.schema.features)
            write_exported(model, Path(folder, "model.ubj"), version.number, named)
            Path(folder, "MLmodel").write_text(yaml.safe_dump(_flavours(run_id)))
            self._client.log_artifacts(run_id, folder, "model")
        self._client.set_terminated(run_id)


def _flavours(run_id: str) -> dict[str, object]:
    """What `mlflow.xgboost.load_model` needs. Its own writer would need all of MLflow."""
    data = {"data": "model.ubj"}
    return {
        "artifact_path": "model",
        "run_id": run_id,
        "flavors": {
            "python_function": data | {"loader_module": "mlflow.xgboost"},
            "xgboost": data
            | {
                "model_class": "xgboost.core.Booster",
                "model_format": "ubj",
                "xgb_version": xgboost.__version__,
            },
        },
    }
