"""A store of whole objects, with the create-only put that commits rely on."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from connectors.errors import StoreError, UsageError

# Callers wait outages out themselves, and must not stand still for minutes meanwhile.
_RETRY_TIMEOUT = timedelta(seconds=10)
_REQUEST_TIMEOUT = timedelta(minutes=2)


@dataclass(frozen=True)
class Store:
    """Objects under a local folder or s3://bucket/prefix. Only `ensure` creates the folder."""

    root: Path | str

    @property
    def is_local(self) -> bool:
        return isinstance(self.root, Path)

    def place_of(self, path: str) -> str:
        return f"{self.root}/{path}"

    def ensure(self) -> None:
        if isinstance(self.root, Path):
            with self._explained("create", ""):
                self.root.mkdir(parents=True, exist_ok=True)

    def find(self, path: str) -> bytes | None:
        with self._explained("read", path), suppress(FileNotFoundError):
            return bytes(self._objects().get(path).bytes())
        return None

    def get(self, path: str) -> bytes:
        content = self.find(path)
        if content is None:
            raise StoreError(
                f"{self.place_of(path)} is gone: check that the store is mounted, "
                "or restore it from a backup"
            )
        return content

    def create(self, path: str, content: bytes) -> bool:
        """Writes an object whole and durably. False if it exists, in which case it is kept."""
        with self._explained("write", path):
            try:
                self._objects().put(path, content, mode="create", use_multipart=False)
            except AlreadyExistsError:
                _bucket.cache_clear()  # MinIO hangs up after refusing, and the next call would fail
                return False
            if isinstance(self.root, Path):
                # obstore leaves this to the OS, which may write an entry before the files it lists.
                _sync(self.root / path)
                _sync((self.root / path).parent)
        return True

    def list(self, folder: str) -> dict[str, datetime]:
        """Each object's path, and when it was written."""
        with self._explained("list", folder), suppress(FileNotFoundError):
            pages = self._objects().list(folder, chunk_size=1000)
            return {found["path"]: found["last_modified"] for page in pages for found in page}
        return {}

    def delete(self, paths: Iterable[str], with_folders: bool = False) -> None:
        """`with_folders` also removes the local folders that this empties."""
        for path in paths:
            with self._explained("delete", path), suppress(FileNotFoundError):
                self._objects().delete(path)
            if with_folders and isinstance(self.root, Path):
                with suppress(OSError):
                    (self.root / path).parent.rmdir()

    def check_writable(self) -> None:
        """Some S3 proxies ignore the condition on a put, which would let two trainers commit."""
        path = f"probes/{uuid.uuid4().hex}"
        is_safe = self.create(path, b"probe") and not self.create(path, b"again")
        self.delete([path])
        if not is_safe:
            raise UsageError(
                f"store: {self.root} overwrites on a create-only put; "
                "use one that honours If-None-Match, such as Amazon S3 or a recent MinIO"
            )

    def _objects(self) -> LocalStore | S3Store:
        if isinstance(self.root, str):
            endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
            return _bucket(self.root, endpoint, os.getpid())
        self.root.stat()
        return LocalStore(self.root)

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).partition("\n")[0][:300]
            advice = (
                "check that the store is a folder with the right permissions and free space"
                if self.is_local
                else "check the bucket, AWS_ENDPOINT_URL, AWS_REGION and the credentials"
            )
            raise StoreError(f"cannot {verb} {self.place_of(path)} ({cause}): {advice}") from error


@cache
def _bucket(url: str, endpoint: str, process: int) -> S3Store:
    """One for each process, since Spark forks its workers and a connection cannot be shared."""
    return S3Store.from_url(
        url,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": _REQUEST_TIMEOUT},
        retry_config={"max_retries": 4, "retry_timeout": _RETRY_TIMEOUT},
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
