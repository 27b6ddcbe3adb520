"""Where a store's objects are: in a folder, in an object store or in memory."""

import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import obstore.store
import pyarrow as pa
import pyarrow.parquet as pq
from obstore.exceptions import AlreadyExistsError, BaseError

from connectors.errors import StoreError, UsageError
from connectors.storage import drop_connections, s3_client
from streamtrain.store import paths
from streamtrain.store.formats import FORMAT, StoredFile, check_format

_FORMAT_KEY = b"streamtrain.format"


class Store(ABC):
    """Whole objects by path, with the create-only put that commits rely on."""

    root: Path | str
    _advice: ClassVar[str]

    @abstractmethod
    def _objects(self) -> obstore.store.ObjectStore: ...

    def place_of(self, path: str) -> str:
        return f"{self.root}/{path}"

    def ensure(self) -> None:  # noqa: B027
        """Makes the store's root, where it has one to make. No other method does."""

    def find(self, path: str) -> bytes | None:
        with self._explained("read", path), suppress(FileNotFoundError):
            return bytes(self._objects().get(path).bytes())
        return None

    def get(self, path: str) -> bytes:
        if (content := self.find(path)) is None:
            raise StoreError(
                f"{self.place_of(path)} is gone: check that the store is mounted, "
                "or restore it from a backup"
            )
        return content

    def create(self, path: str, content: bytes) -> bool:
        """Writes an object whole and durably. False if it exists, in which case it is kept."""
        with self._explained("write", path):
            try:
                self._put(path, content)
            except AlreadyExistsError:
                drop_connections()  # MinIO hangs up after refusing, and the next call would fail
                return False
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
                self._delete(path, with_folders)

    def check_writable(self) -> None:
        """Some S3 proxies ignore the condition on a put, which would let two trainers commit."""
        path = paths.probe()
        is_safe = self.create(path, b"probe") and not self.create(path, b"again")
        self.delete([path])
        if not is_safe:
            raise UsageError(
                f"store: {self.root} overwrites on a create-only put; "
                "use one that honours If-None-Match, such as Amazon S3 or a recent MinIO"
            )

    def write_file(self, stem: str, suffix: str, content: bytes) -> StoredFile:
        """The name has the checksum, so a retry finds the file in place and overwrites nothing."""
        sha256 = hashlib.sha256(content).hexdigest()
        file = StoredFile(f"{stem}-{sha256[:24]}{suffix}", sha256)
        if not self.create(file.path, content):
            self.read_file(file)
        return file

    def read_file(self, file: StoredFile) -> bytes:
        content = self.get(file.path)
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise StoreError(
                f"{self.place_of(file.path)} does not match its checksum: restore it from a backup"
            )
        return content

    def write_table(self, stem: str, table: pa.Table) -> StoredFile:
        sink = pa.BufferOutputStream()
        stamped = table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)})
        # Dictionaries and statistics cost most of the writing time, and save nothing here.
        pq.write_table(stamped, sink, use_dictionary=False, write_statistics=False)
        return self.write_file(stem, ".parquet", sink.getvalue().to_pybytes())

    def read_table(self, file: StoredFile) -> pa.Table:
        table = pq.ParquetFile(pa.BufferReader(self.read_file(file))).read(use_threads=False)
        check_format(int(table.schema.metadata[_FORMAT_KEY]), file.path)
        return table.replace_schema_metadata()

    def _put(self, path: str, content: bytes) -> None:
        self._objects().put(path, content, mode="create", use_multipart=False)

    def _delete(self, path: str, with_folder: bool) -> None:
        self._objects().delete(path)

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            place, cause = self.place_of(path), str(error).partition("\n")[0][:300]
            raise StoreError(f"cannot {verb} {place} ({cause}): {self._advice}") from error


@dataclass(frozen=True)
class FolderStore(Store):
    root: Path
    _advice = "check that the store is a folder with the right permissions and free space"

    def ensure(self) -> None:
        with self._explained("create", ""):
            self.root.mkdir(parents=True, exist_ok=True)

    def _objects(self) -> obstore.store.LocalStore:
        self.root.stat()
        return obstore.store.LocalStore(self.root)

    def _put(self, path: str, content: bytes) -> None:
        super()._put(path, content)
        # obstore leaves this to the OS, which may write an entry before the files that it lists.
        for written in (self.root / path, (self.root / path).parent):
            descriptor = os.open(written, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _delete(self, path: str, with_folder: bool) -> None:
        super()._delete(path, with_folder)
        if with_folder:
            with suppress(OSError):
                (self.root / path).parent.rmdir()


@dataclass(frozen=True)
class ObjectStore(Store):
    root: str
    _advice = "check the bucket, AWS_ENDPOINT_URL, AWS_REGION and the credentials"

    def _objects(self) -> obstore.store.S3Store:
        return s3_client(self.root)


class MemoryStore(Store):
    """A store in this process. It keeps tables as they are, since encoding would only cost time."""

    root, _advice = "memory:", "free some memory"

    def __init__(self) -> None:
        self._memory = obstore.store.MemoryStore()
        self._tables: dict[str, pa.Table] = {}

    def write_table(self, stem: str, table: pa.Table) -> StoredFile:
        file = self.write_file(stem, ".parquet", uuid.uuid4().bytes)
        self._tables[file.path] = table
        return file

    def read_table(self, file: StoredFile) -> pa.Table:
        self.read_file(file)
        return self._tables[file.path]

    def _objects(self) -> obstore.store.MemoryStore:
        return self._memory

    def _delete(self, path: str, with_folder: bool) -> None:
        super()._delete(path, with_folder)
        self._tables.pop(path, None)


def open_store(root: Path | str) -> Store:
    """`root` is a folder, or as text s3://bucket/prefix."""
    return FolderStore(root) if isinstance(root, Path) else ObjectStore(root)
