"""Follows the registry and swaps the served version, off the request path."""

import threading
import time
from contextlib import suppress

import structlog

from connectors.errors import StreamtrainError
from streamtrain.config.settings import Config
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.errors import DamageError
from streamtrain.records.schema import Schema
from streamtrain.registry.models import read_model
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.polling import Polling
from streamtrain.serving.scoring.columns import ServedState
from streamtrain.serving.scoring.controls import InForce
from streamtrain.serving.scoring.scorer import Scorer
from streamtrain.store.backends import Store
from streamtrain.store.commits.entries import ModelFiles, Version
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.ingest_log import IngestLog
from streamtrain.store.stranded_controls import may_rename, refuse_stranding

_RETRY_SECONDS = 2.0
# Looking for a hole in the log takes a listing, which costs as much as a dozen reads.
_POLLS_A_LOOK_FOR_HOLES = 600
_REVIEWS_AT_THE_START = 10

log = structlog.get_logger()


class Follower:
    def __init__(self, store: Store, config: Config, metrics: ServerMetrics) -> None:
        self.scorer: Scorer | None = None
        """Replaced whole, so a request that has read it finishes on one version."""
        self.shadow: Scorer | None = None
        self._shadow_files: ModelFiles | None = None
        self._store, self._commits, self._metrics = store, CommitLog(store), metrics
        self._decision, self._reader = config.decision, Schema.of(config)
        # Kept until the next poll, so that it is freed on this thread and not by a request.
        # Otherwise XGBoost would leak the buffers that it holds for this thread.
        self._retired: Scorer | None = None
        self.served, self._ingest, self._config = (
            ServedState(store, config),
            IngestLog(store),
            config,
        )
        self._followed, self.in_force = (-1, -1), InForce()
        self._last_fault: str | None = None
        self._look_for_holes_at = 0.0
        self.polling = Polling(store)
        self._is_log_read = self._has_controls = False
        self._budget = ReviewBudget.of(config.decision, _REVIEWS_AT_THE_START)

    @property
    def has_fault(self) -> bool:
        return bool(self._last_fault and (self._commits.state.live or not self._is_log_read))

    def follow(self, stop: threading.Event) -> None:
        pause = self._store.poll_seconds
        while not stop.wait(pause):
            if self.polling.is_due():
                pause = self._store.poll_seconds if self.poll() else _RETRY_SECONDS

    def poll(self) -> bool:
        """False if something could not be read, in which case the old version keeps serving."""
        faults, self._retired = [], None
        for action in (
            self._refresh,
            self._follow_memory,
            self._follow_activity,
            self._follow_controls,
            self._swap_to_live,
        ):
            try:
                action()
            except StreamtrainError as error:
                faults.append(str(error))
            except Exception as error:  # noqa: BLE001  (the old version must keep serving)
                faults.append(repr(error))
        self._follow_shadow()
        fault = "; ".join(faults)
        self._metrics.observe_activity(self.served.activity, self._reader.entities)
        self._metrics.observe_poll(failed=bool(fault))
        if fault and fault != self._last_fault:
            log.error("cannot follow the registry", reason=fault)
        self._last_fault = fault
        return not fault

    def _refresh(self) -> None:
        if is_due := time.monotonic() >= self._look_for_holes_at:
            pause = _POLLS_A_LOOK_FOR_HOLES * self._store.poll_seconds
            self._look_for_holes_at = time.monotonic() + pause
        reads_both, (commits, landed) = self.polling.begin(), self._entries
        self._is_log_read = False
        self._commits.refresh(look_for_holes=is_due)
        self._is_log_read = True
        kept = self._commits.state.versions.kept.values()
        is_ruled_on = any(rule.entities for rule in self._commits.state.controls.rules)
        needs_activity = self._reader.entities or is_ruled_on or any(v.families for v in kept)
        if needs_activity and (reads_both or is_due or self._commits.state.entries > commits):
            self._ingest.refresh(look_for_holes=is_due)
        if self._entries != (commits, landed):
            self.polling.note_work()

    @property
    def _entries(self) -> tuple[int, int]:
        return self._commits.state.entries, self._ingest.state.entries

    def _follow_memory(self) -> None:
        state = self._commits.state
        self.served.follow_memory(state)
        if not any(version.takes_frozen_memory for version in state.versions.kept.values()):
            self.served.forget_memory()

    def _follow_activity(self) -> None:
        commits, ingest = self._commits.state, self._ingest.state
        if self._entries != self._followed or self.served.activity.is_due():
            try:
                if self.served.activity.follow(commits, ingest):
                    self._followed = self._entries
            except DamageError:  # the trainer may only have merged a file away
                if self._ingest.refresh().removed_at <= ingest.entries:
                    raise

    def _follow_controls(self) -> None:
        controls, self._has_controls = self._commits.state.controls, False
        self.in_force.follow(controls, self._reader, self.served)
        self._metrics.observe_controls(self.in_force.names, self.in_force.unapplied)
        started = self._commits.state.started
        if self.scorer is None and started and may_rename(started.schema, self._reader):
            refuse_stranding(controls, started.schema, self._reader)
        self._has_controls = True

    def _follow_shadow(self) -> None:
        """One that cannot be loaded is tried once, and is no fault of the server's."""
        versions = self._commits.state.versions
        wanted = versions.kept.get(versions.shadow or 0)
        if (files := wanted.model if wanted else None) == self._shadow_files:
            return
        self.shadow, self._shadow_files = None, files
        try:
            self.shadow = self._load(wanted, None) if wanted else None
        except Exception as error:  # noqa: BLE001
            log.warning("cannot load the shadow", reason=str(error))
        self._metrics.observe_shadow_version(self.shadow.version.number if self.shadow else 0)

    def _load(self, version: Version, budget: ReviewBudget | None) -> Scorer:
        """Raises if its columns cannot be supplied, so that no version scores blind."""
        # Checking the reference scores also warms the booster.
        model = read_model(self._store, version)
        given = (self._decision, self._reader, self.served, self.in_force, budget)
        return Scorer(version, model, *given, bool(self._config.decision_topic))

    def _swap_to_live(self) -> None:
        # A server that lacked a block or a rule would allow what must be stopped.
        if self.scorer is None and not (self._is_log_read and self._has_controls):
            return
        versions = self._commits.state.versions
        try:
            self._swap_to(versions.live)
        except DamageError:
            # A server with no model at all is better off with one that was live before.
            for number in reversed(versions.once_live[:-1]):
                with suppress(DamageError):
                    self._swap_to(None if self.scorer else versions.kept[number])
            raise

    def _swap_to(self, live: Version | None) -> None:
        if live is None or (self.scorer and self.scorer.version.model == live.model):
            return
        loaded = self._load(live, self._budget)
        self._metrics.expect_features(loaded.encoding.schema.features)
        self._retired, self.scorer = self.scorer, loaded
        self._metrics.observe_swap(self.scorer)
        log.info("serving", version=live.number, rounds=live.fit.rounds)
