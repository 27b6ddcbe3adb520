"""Follows the registry and swaps the served version, off the request path."""

import threading

import structlog

from connectors.errors import StoreError
from streamtrain.config.settings import DecisionSettings
from streamtrain.registry.models import read_model
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.serving.scoring.scorer import Scorer
from streamtrain.store.backends import FolderStore, Store
from streamtrain.store.commits.log import CommitLog

_POLL_SECONDS = 0.1
_REMOTE_POLL_SECONDS = 0.5  # each request to S3 is paid for
_RETRY_SECONDS = 2.0

log = structlog.get_logger()


class Follower:
    def __init__(self, store: Store, decision: DecisionSettings, metrics: ServerMetrics) -> None:
        self.scorer: Scorer | None = None
        """Replaced whole, so a request that has read it finishes on one version."""
        self._store, self._registry, self._metrics = store, CommitLog(store), metrics
        self._decision = decision
        # Kept until the next poll, so that it is freed on this thread and not by a request.
        # Otherwise XGBoost would leak the buffers that it holds for this thread.
        self._retired: Scorer | None = None
        self._last_fault: str | None = None

    def follow(self, stop: threading.Event) -> None:
        pause = _POLL_SECONDS if isinstance(self._store, FolderStore) else _REMOTE_POLL_SECONDS
        while not stop.wait(pause if self.poll() else _RETRY_SECONDS):
            pass

    def poll(self) -> bool:
        """False if something could not be read, in which case the old version keeps serving."""
        faults, self._retired = [], None
        # A log that cannot be read to its end may still name a version that can be served.
        for action in (self._registry.refresh, self._swap_to_live):
            try:
                action()
            except StoreError as error:
                faults.append(str(error))
        fault = "; ".join(faults)
        self._metrics.observe_poll(failed=bool(fault))
        if fault and fault != self._last_fault:
            log.error("cannot follow the registry", reason=fault)
        self._last_fault = fault
        return not fault

    def _swap_to_live(self) -> None:
        live = self._registry.state.live
        if live is None or (self.scorer and self.scorer.version.model == live.model):
            return
        # Checking the reference scores also warms the booster.
        loaded = Scorer(live, read_model(self._store, live), self._decision)
        self._retired, self.scorer = self.scorer, loaded
        self._metrics.observe_swap(self.scorer)
        log.info("serving", version=live.number, rounds=live.fit.rounds)
