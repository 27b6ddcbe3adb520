"""Logs and registers each promoted version in MLflow, on a thread that no step waits for."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import structlog

from connectors.errors import StreamtrainError
from streamtrain.config.settings import Config
from streamtrain.errors import ConfigError, DamageError
from streamtrain.records.schema import Schema
from streamtrain.records.times import now
from streamtrain.registry.history import VersionSummary, read_history
from streamtrain.registry.mlflow_copy import write_copy
from streamtrain.registry.models import read_model
from streamtrain.store.backends import open_store
from streamtrain.store.commits.entries import Version
from streamtrain.store.commits.log import CommitLog, CommitState

_POLL_SECONDS, _RETRY_SECONDS, _LAST_TRY_SECONDS = 1, 10, 60
_COMMAND_SECONDS = 20  # that someone at a terminal waits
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


class MlflowError(StreamtrainError):
    """MLflow cannot be reached, or refuses a request."""


def check_installed(config: Config) -> None:
    if config.mlflow and not find_spec("mlflow"):
        raise ConfigError("mlflow: install the extra, with pip install '.[mlflow]' in the clone")


def check_mlflow(config: Config) -> str:
    """Reads from its tracking server and its registry, and writes nothing."""

    def ask(uri: str) -> None:
        client = _client_of(uri)
        client.search_experiments(max_results=1)
        client.search_registered_models(max_results=1)

    return f"{_briefly(config, ask)} answers"


def move_alias(config: Config) -> None:
    """Points MLflow's alias at the live version, which is registered first if it must be."""
    _briefly(config, lambda _: MlflowMirror(config).send_live())


def _briefly(config: Config, work: Callable[[str], None]) -> str:
    """Gives MLflow's address. The client's own timeouts add up to minutes, so a thread waits."""
    assert config.mlflow is not None
    check_installed(config)
    uri, failure = config.mlflow.tracking_uri, Future[str | None]()

    def attempt() -> None:
        try:
            work(uri)
            failure.set_result(None)
        except Exception as error:  # noqa: BLE001  (the client's errors have no one root)
            failure.set_result(" ".join(str(error).split())[:300])

    threading.Thread(target=attempt, daemon=True).start()
    try:
        reason = failure.result(_COMMAND_SECONDS)
    except TimeoutError:
        reason = f"no answer in {_COMMAND_SECONDS} seconds"
    if reason is not None:
        raise MlflowError(
            f"MLflow at {uri} failed ({reason}): check mlflow.tracking_uri, and a login such as "
            "MLFLOW_TRACKING_TOKEN"
        )
    return uri


def _client_of(uri: str) -> Any:
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    return MlflowClient(uri, uri)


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
        self._commits, self._reader = CommitLog(self._store), Schema.of(config)
        self._aliased_at = 0
        """How long the log was when the alias was last set."""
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
            pause = max(_POLL_SECONDS, self._store.idle_poll_seconds)
            stop.wait(_RETRY_SECONDS if was_down else pause)

    def catch_up(self) -> None:
        state = self._commits.refresh()
        kept = state.versions.kept
        self._registered = {n: theirs for n, theirs in self._registered.items() if n in kept}
        for _, version in sorted(kept.items()):
            if version.promoted:
                with suppress(DamageError):
                    self._number_of(version, state)
        with suppress(DamageError):
            self.send_live()

    def send_live(self) -> None:
        """A command and the trainer may both set the alias, so each looks again once it has."""
        state = self._commits.refresh()
        while (live := state.live) and state.entries != self._aliased_at:
            theirs = self._number_of(live, state)
            self._client.set_registered_model_alias(self._name, _LIVE_ALIAS, theirs)
            state = self._commits.refresh()
            if state.live and state.live.number == live.number:
                self._aliased_at = state.entries

    @cached_property
    def _client(self) -> Any:
        return _client_of(self._settings.tracking_uri)

    def _number_of(self, version: Version, state: CommitState) -> str:
        if version.number not in self._registered:
            key = f"{version.number}-{version.model.booster.sha256}"
            number = self._first_with(key) or self._register(version, key, state)
            self._registered[version.number] = number
        return self._registered[version.number]

    def _first_with(self, key: str) -> str | None:
        found = self._client.search_model_versions(f"tags.`{_KEY_TAG}` = '{key}'")
        numbers = (str(each.version) for each in found if each.name == self._name)
        return min(numbers, key=int, default=None)

    def _summary(self, number: int, state: CommitState) -> VersionSummary | None:
        if self._read_through < state.entries:
            after = max(self._read_through, state.entries - _ENTRIES_READ)
            known = self._summaries | {s.version: s for s in read_history(self._store, after)}
            self._summaries = {n: s for n, s in known.items() if n in state.versions.kept}
            self._read_through = state.entries
        return self._summaries.get(number)

    def _register(self, version: Version, key: str, state: CommitState) -> str:
        """Goes on from wherever an earlier try stopped, so that nothing is registered twice."""
        client = self._client
        found = client.get_experiment_by_name(self._experiment)
        experiment = found.experiment_id if found else client.create_experiment(self._experiment)
        tags = {_KEY_TAG: key, "streamtrain.version": str(version.number)}
        runs = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{key}'")
        run = (
            runs[0]
            if runs
            else client.create_run(experiment, None, tags, f"version {version.number}")
        )
        run_id, summary = run.info.run_id, self._summary(version.number, state)
        self._log(run_id, version, summary)
        self._create_model()
        source, reason = f"{run.info.artifact_uri}/model", summary and summary.reason
        made = client.create_model_version(self._name, source, run_id, tags, description=reason)
        # If a command and the trainer have both made one, the first stands.
        first = self._first_with(key) or str(made.version)
        if first != str(made.version):
            client.delete_model_version(self._name, made.version)
        return first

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
            write_copy(model, version.number, self._reader, Path(folder), run_id)
            self._client.log_artifacts(run_id, folder, "model")
        self._client.set_terminated(run_id)
