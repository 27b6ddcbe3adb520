"""Kills a trainer between two of its writes, without a process of its own."""

from contextlib import contextmanager, suppress

import pytest

from streamtrain.store.backends import FolderStore


class Killed(Exception):
    pass


@contextmanager
def killed_after(puts, folders=""):
    """Ends the block when it tries one put too many into these folders, or into any."""
    create, done = FolderStore.create, []

    def dying_create(store, path, content):
        if path.startswith(folders):
            done.append(path)
        if len(done) > puts:
            raise Killed
        return create(store, path, content)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(FolderStore, "create", dying_create)
        yield
