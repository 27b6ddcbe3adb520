"""A store of whole objects, with the create-only put that commits rely on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore

from connectors.errors import StoreError


@dataclass(frozen=True)
class Store:
    """Objects under a local folder. Reading never creates the folder."""

    root: Path

    def ensure(self) -> None:
        with self._explained("create", ""):
            self.root.mkdir(parents=True, exist_ok=True)

    def find(self, path: str) -> bytes | None:
        with self._explained("read", path):
            try:
                self.root.stat()
                return bytes(LocalStore(self.root).get(path).bytes())
            except FileNotFoundError:
                return None

    def get(self, path: str) -> bytes:
        content = self.find(path)
        if content is None:
            raise StoreError(f"{self.root / path} is gone: restore it from a backup")
        return content

    def create(self, path: str, content: bytes) -> bool:
        """Writes an object whole and durably. False if it exists, in which case it is kept."""
        with self._explained("write", path):
            try:
                LocalStore(self.root).put(path, content, mode="create")
            except AlreadyExistsError:
                return False
            # obstore leaves this to the OS, which may write a log entry before the files it lists.
            _sync(self.root / path)
            _sync((self.root / path).parent)
        return True

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).splitlines()[0]
            raise StoreError(
                f"cannot {verb} {self.root / path} ({cause}): "
                "check that the store is a folder with the right permissions and free space"
            ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
