"""Kills a trainer between two of its writes, without a process of its own."""

from contextlib import contextmanager, suppress

import pytest

from streamtrain.store.backends import FolderStore


class Killed(Exception):
    pass


@contextmanager
def killed_after(writes, folders=""):
    """Ends the block when it tries one put or deletion too many, in these folders or in any."""
    create, delete, done = FolderStore.create, FolderStore.delete, []

    def count(path):
        if path.startswith(folders):
            done.append(path)
        if len(done) > writes:
            raise Killed

    def dying_create(store, path, content):
        count(path)
        return create(store, path, content)

    def dying_delete(store, paths, with_folders=False):
        paths = sorted(paths)
        delete(store, paths[: len(paths) // 2], with_folders)
        if paths:
            count(paths[0])
        delete(store, paths, with_folders)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(FolderStore, "create", dying_create)
        patch.setattr(FolderStore, "delete", dying_delete)
        yield
