"""The commit log: the one place that says which versions exist and which is live."""

from collections.abc import Iterator

from connectors.storage import Store
from streamtrain.errors import Fenced
from streamtrain.store.commits.entries import Entry, WindowCommitted
from streamtrain.store.commits.state import CommitState
from streamtrain.store.log import Log, Logged
from streamtrain.store.snapshots import Snapshots


def commit_log(store: Store) -> Log[Entry]:
    return Log(store, "commits", Logged[Entry])


def window_commits(store: Store) -> Iterator[tuple[int, WindowCommitted]]:
    """Every committed window with the wall time of its commit, oldest first."""
    for logged in commit_log(store).unread():
        if isinstance(logged.entry, WindowCommitted):
            yield logged.wall_time, logged.entry


class CommitLog:
    """Follows the commit log, and appends to it for a trainer."""

    def __init__(self, store: Store) -> None:
        self.state = CommitState()
        self.snapshots = Snapshots(store, "snapshots/commits", CommitState)
        self._log = commit_log(store)

    def refresh(self) -> CommitState:
        if not self._log.position:
            self.state = self.snapshots.latest()
            self._log.position = self.state.entries
        for logged in self._log.unread():
            self.state = self.state.after(logged.entry, logged.wall_time)
        return self.state

    def try_append(self, entry: Entry) -> bool:
        """False if the log has grown since the last refresh."""
        logged = self._log.append(entry)
        if logged:
            self.state = self.state.after(logged.entry, logged.wall_time)
        return logged is not None

    def append_as(self, trainer: int, entry: Entry) -> bool:
        """False if an operator has acted since the state was read: the entry may be stale."""
        if self.state.trainer == trainer and self.try_append(entry):
            return True
        if self.refresh().trainer != trainer:
            raise Fenced
        return False
