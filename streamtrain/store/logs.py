"""A store's two logs, read together: all that a trainer knows."""

from collections.abc import Callable
from typing import TypeVar

from connectors.errors import StreamtrainError
from streamtrain.errors import ConfigError, DamageError, Fenced
from streamtrain.store.backends import Store
from streamtrain.store.commits.actions import RulesApplied
from streamtrain.store.commits.entries import TrainerStarted
from streamtrain.store.commits.log import CommitLog, CommitState
from streamtrain.store.door import Door
from streamtrain.store.ingest_log import Ingested, IngestLog, IngestStarted
from streamtrain.store.log import Restated
from streamtrain.store.renamed_feeds import refuse_renames
from streamtrain.store.stranded_controls import refuse_stranding

T = TypeVar("T")


class StoreLogs:
    def __init__(self, store: Store) -> None:
        self.store, self.commits, self.ingest = store, CommitLog(store), IngestLog(store)
        self.refresh()

    def refresh(self) -> None:
        # In this order, every ingest entry that a plan names has been read.
        plan = self.commits.refresh().progress.latest_plan
        ingest = self.ingest.refresh()
        if plan and plan.ingest_entry > ingest.entries:
            self._refuse(self.ingest.path(ingest.entries + 1))
        commits = self.commits
        if (
            ingest.commits_seen > commits.state.entries
            and ingest.commits_seen > commits.refresh().entries
        ):
            self._refuse(self.commits.path(self.commits.state.entries + 1))

    def reading(self, read: Callable[["StoreLogs"], T]) -> T:
        """For a reader beside the trainer, which may only have merged a missing file away."""
        self.refresh()
        while True:
            entries = (self.commits.state.entries, self.ingest.state.entries)
            try:
                return read(self)
            except DamageError:
                self.refresh()
                if entries == (self.commits.state.entries, self.ingest.state.entries):
                    raise

    def _refuse(self, path: str) -> None:
        problem = "is missing, though the other log was written after it"
        raise DamageError.of(self.store.place_of(path), problem)

    def announce(self, started: TrainerStarted, topic: str) -> int:
        """Takes the store over in both logs, and gives the new trainer's number."""
        while True:
            self.refresh()
            self.check_settings(started, topic)
            if self.commits.try_append(started):
                break
        trainer = self.commits.state.trainer
        while self.ingest.state.trainer < trainer:
            self.ingest.try_append(IngestStarted(trainer))
            self.refresh()
        self.check_owner(trainer)
        return trainer

    def check_owner(self, trainer: int) -> None:
        if max(self.commits.state.trainer, self.ingest.state.trainer) > trainer:
            raise Fenced

    def append(self, entry: Ingested, trainer: int | None = None) -> bool:
        """False if the entry no longer follows on from the log. Operators pass no `trainer`."""
        with self.ingest.lock:
            while True:
                if trainer is not None:
                    self.check_owner(trainer)
                if not self.ingest.state.follows_on(entry):
                    return False
                if self.ingest.try_append(entry):
                    return True
                self.ingest.refresh()

    def restate(self, state: CommitState, reason: str, event: str, trainer: int) -> bool:
        """Puts a state in the place of the one that it was made from. False if that is stale."""
        self.check_owner(trainer)
        is_written = self.commits.write(state.entries + 1, Restated.of(state, reason, event))
        self.refresh()
        return bool(is_written)

    def door(self) -> tuple[Door, int]:
        """The door, and the `begun_at` of an entry whose records go through it."""
        ingest = self.ingest.state
        if ingest.commits_seen > self.commits.state.entries:
            self.commits.refresh()
        return Door.of(self.commits.state), ingest.entries

    def door_for_landing(self) -> tuple[Door, int]:
        """It also keeps the fields of a rule that was applied just now.

        It reads ahead without a refresh, since a step may be under way on the state as it is.
        """
        door, begun_at = self.door()
        state = self.commits.state
        controls = state.controls
        for logged in self.commits.read(state.entries, look_for_holes=False):
            if isinstance(logged.entry, RulesApplied):
                controls = controls.after(logged.entry, logged.wall_time)
        return door if controls is state.controls else Door.of(state, controls), begun_at

    def require_secret(self) -> bytes:
        if not (secret := self.commits.state.secret):
            raise StreamtrainError(
                "the store has no key for its hashes yet: start the trainer once"
            )
        return secret

    def check_settings(self, wanted: TrainerStarted, topic: str | None) -> None:
        """Refuses a change that the stored rows cannot follow."""
        state, ingest = self.commits.state, self.ingest.state
        stored = state.started
        if stored is None:
            return
        refuse_stranding(state.controls, stored.schema, wanted.schema)
        # Activity keeps the labels of a registered file.
        if ingest.counts["label"] or (state.versions.count and stored.schema.entities):
            refuse_renames(stored.schema.feeds, wanted.schema.feeds)
        if not (ingest.counts["landed"] or state.versions.count):
            return
        fixed = {
            "kafka.topic": (ingest.topic or topic, topic or ingest.topic),
            "task": (stored.schema.task, wanted.schema.task),
            "schema.classes": (stored.schema.classes, wanted.schema.classes),
            "window.size": (stored.window_size, wanted.window_size),
        }
        for key, (before, now) in fixed.items():
            if before != now:
                raise ConfigError(
                    f"{key}: differs from what {self.store.root} was built with; change it back, "
                    "or point `store` at a new folder, which retrains from what Kafka still holds "
                    "or starts from `streamtrain fit --register`"
                )
