"""Where a store's objects are: in a folder, in an object store or in memory."""

import hashlib
import os
import stat
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import ClassVar

import obstore.store
import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, BaseError

from connectors.errors import StoreError, UsageError
from connectors.folders import OWNER_ONLY, make_private_folder
from connectors.storage import advice_for, drop_connections, object_client
from streamtrain.errors import DamageError
from streamtrain.store import paths
from streamtrain.store.formats import StoredFile
from streamtrain.store.parquet import Footer, from_parquet, groups_at, to_parquet

_CONFLICT_PAUSES = (0.05, 0.2, 0.8, 3.2)
_READ_AND_WRITE = 0o666


class Store(ABC):
    """Whole objects by path, with the create-only put that commits rely on."""

    root: Path | str
    poll_seconds: ClassVar[float] = 0.1
    """How often a server looks for new log entries."""
    idle_poll_seconds: ClassVar[float] = 0
    """How rarely one with nothing to do may look. A bucket charges for each request."""
    in_place_seconds: ClassVar[float] = 0
    """How rarely a reader may check that the store is still there. A volume can go unnoticed."""
    _read_together: ClassVar[int] = 256
    """Ranges up to this many bytes apart are read as one."""

    @property
    @abstractmethod
    def _advice(self) -> str: ...

    @abstractmethod
    def _objects(self) -> obstore.store.ObjectStore: ...

    def place_of(self, path: str) -> str:
        return f"{self.root}/{path}"

    def ensure(self) -> None:  # noqa: B027
        """Makes the store's root, where it has one to make. No other method does."""

    def restrict(self, folders: Iterable[str]) -> None:  # noqa: B027
        """Gives what is in these folders the permissions of a new file, where files have any."""

    def find(self, path: str) -> bytes | None:
        with self._explained("read", path), suppress(FileNotFoundError):
            return bytes(self._objects().get(path).bytes())
        return None

    def get(self, path: str) -> bytes:
        if (content := self.find(path)) is None:
            raise self.missing(path)
        return content

    def get_ranges(self, path: str, starts: Sequence[int], ends: Sequence[int]) -> bytes:
        """The ranges' bytes, joined."""
        with self._explained("read", path), suppress(FileNotFoundError):
            content = self._read_ranges(path, starts, ends)
            if len(content) < sum(ends) - sum(starts):
                raise DamageError.of(self.place_of(path), "is cut short")
            return content
        raise self.missing(path)

    def missing(self, path: str) -> StoreError:
        """The error for an absent object. If both logs are absent too, the whole store is away."""
        if any(self.first_after(log, "") for log in (paths.COMMIT_LOG, paths.INGEST_LOG)):
            return DamageError.of(self.place_of(path), "is gone")
        advice = "check that the store is mounted, or restore it from a backup"
        return StoreError(f"{self.place_of(path)} is gone: {advice}")

    def create(self, path: str, content: bytes) -> bool:
        """Writes an object whole and durably. False if another is there, which stays."""
        for pause in _CONFLICT_PAUSES:
            with self._explained("write", path), suppress(AlreadyExistsError):
                self._put(path, content)
                return True
            drop_connections()  # MinIO hangs up after refusing, and the next call would fail
            # A put that timed out and was sent again finds its own first try in place.
            if (found := self.find(path)) is not None:
                return found == content
            # S3 also refuses a put that races another, which may itself have failed.
            time.sleep(pause)
        raise StoreError(f"cannot write {self.place_of(path)} (other puts conflict): try again")

    def list(self, folder: str) -> dict[str, datetime]:
        """Each object's path, and when it was written."""
        with self._explained("list", folder), suppress(FileNotFoundError):
            pages = self._objects().list(folder, chunk_size=1000)
            return {found["path"]: found["last_modified"] for page in pages for found in page}
        return {}

    def first_after(self, folder: str, path: str) -> str | None:
        """The first numbered object in a folder that sorts after `path`."""
        with self._explained("list", folder), suppress(FileNotFoundError):
            return next(filter(paths.number_of, self._paths_after(folder, path)), None)
        return None

    def last_number(self, folder: str, after: str) -> int:
        """The highest number of the objects in a folder that sort after a path, or 0."""
        with self._explained("list", folder), suppress(FileNotFoundError):
            numbers = map(paths.number_of, self._paths_after(folder, after))
            return max(filter(None, numbers), default=0)
        return 0

    def delete(self, paths: Iterable[str], with_folders: bool = False) -> None:
        """`with_folders` also removes the local folders that this empties."""
        if doomed := sorted(paths):
            with self._explained("delete", doomed[0]):
                self._delete(doomed, with_folders)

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
        while not self.create(file.path, content):
            self.delete([file.path])  # it is damaged, since its name gives another checksum
        return file

    def read_file(self, file: StoredFile) -> bytes:
        content = self.get(file.path)
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise DamageError.of(self.place_of(file.path), "does not match its checksum")
        return content

    def whole_file(self, path: str) -> StoredFile | None:
        """One that no entry lists, if it matches the checksum in its name."""
        sha256 = hashlib.sha256(self.find(path) or b"").hexdigest()
        return StoredFile(path, sha256) if sha256[:24] in path else None

    def problem_of(self, file: StoredFile) -> str | None:
        if (content := self.find(file.path)) is None:
            return "is missing"
        is_whole = hashlib.sha256(content).hexdigest() == file.sha256
        return None if is_whole else "does not match its checksum"

    def write_table(self, stem: str, table: pa.Table) -> StoredFile:
        return self.write_file(stem, ".parquet", to_parquet(table))

    def read_table(self, file: StoredFile) -> pa.Table:
        return from_parquet(self.read_file(file), file.path)

    def write_rows(self, stem: str, rows: pa.Table) -> tuple[StoredFile, Footer | None]:
        """As `write_table`, for a table that is also read in part, by time."""
        content = to_parquet(rows, by_time=True)
        return self.write_file(stem, ".parquet", content), Footer.of(content)

    def read_rows_at(
        self, file: StoredFile, footer: Footer | None, times: Sequence[int]
    ) -> pa.Table:
        """The rows of these times, and perhaps others."""
        read = partial(self.get_ranges, file.path)
        rows = groups_at(times, footer, read, file.path) if footer else None
        # Reading it whole also names any damage.
        return self.read_table(file) if rows is None else rows

    def _read_ranges(self, path: str, starts: Sequence[int], ends: Sequence[int]) -> bytes:
        """Fewer bytes than were asked for, if the object is too short."""
        objects = self._objects()
        try:
            return b"".join(
                objects.get_ranges(path, starts=starts, ends=ends, coalesce=self._read_together)
            )
        except BaseError:
            if objects.head(path)["size"] >= max(ends):
                raise
            return b""

    def _put(self, path: str, content: bytes) -> None:
        self._objects().put(path, content, mode="create", use_multipart=False)

    def _paths_after(self, folder: str, path: str) -> Iterable[str]:
        pages = self._objects().list(folder, offset=path or None)
        # Some Azure endpoints ignore the offset.
        return (found["path"] for page in pages for found in page if found["path"] > path)

    def _delete(self, paths: Sequence[str], with_folders: bool) -> None:
        try:
            self._objects().delete(paths)  # S3 takes up to 1,000 in one request
        except FileNotFoundError:  # GCS and Azure stop at an object that is gone already
            for path in paths:
                with suppress(FileNotFoundError):
                    self._objects().delete(path)

    @contextmanager
    def _explained(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            place = self.place_of(path)
            cause = str(error).partition("\n")[0][:300]
            raise StoreError(f"cannot {verb} {place} ({cause}): {self._advice}") from error


@dataclass(frozen=True)
class FolderStore(Store):
    root: Path
    _advice = "check that the store is a folder with the right permissions and free space"

    def ensure(self) -> None:
        with self._explained("create", ""):
            make_private_folder(self.root)

    def restrict(self, folders: Iterable[str]) -> None:
        mode = self._folder_mode()
        for top in filter(Path.is_dir, (self.root / folder for folder in folders)):
            if top.stat().st_mode & 0o777 != mode & 0o777:
                # The top goes last, since it is what says that this has been done.
                for path in (*top.rglob("*"), top):
                    with suppress(FileNotFoundError, PermissionError):
                        path.chmod(mode if path.is_dir() else mode & _READ_AND_WRITE)

    def _folder_mode(self) -> int:
        """The owner's alone, unless the root is shared with its group by the set-group-id bit."""
        mode = self.root.stat().st_mode
        is_shared = mode & stat.S_ISGID and mode & stat.S_IRGRP
        return OWNER_ONLY | (mode & (stat.S_ISGID | stat.S_IRWXG) if is_shared else 0)

    def _objects(self) -> obstore.store.LocalStore:
        self.root.stat()
        return obstore.store.LocalStore(self.root)

    def _read_ranges(self, path: str, starts: Sequence[int], ends: Sequence[int]) -> bytes:
        """obstore takes over 100 µs for each range of a file, and a lookup may read thousands."""
        with (self.root / path).open("rb", buffering=0) as file:
            spans = zip(starts, ends, strict=True)
            return b"".join(os.pread(file.fileno(), end - start, start) for start, end in spans)

    def _put(self, path: str, content: bytes) -> None:
        """obstore's put shows a file before it is synced, so a power cut could leave half of it."""
        target, draft = self.root / path, self.root / paths.staging()
        for folder in (draft.parent, target.parent):
            self._make(folder)
        try:
            with draft.open("xb") as file:
                os.fchmod(file.fileno(), self._folder_mode() & _READ_AND_WRITE)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, target)
        except FileExistsError as error:
            raise AlreadyExistsError(path) from error
        finally:
            draft.unlink(missing_ok=True)
        _sync_folder(target.parent)

    def _make(self, folder: Path) -> None:
        if folder != self.root and not folder.is_dir():
            self._make(folder.parent)
            with suppress(FileExistsError):
                folder.mkdir(OWNER_ONLY)
                folder.chmod(self._folder_mode())
            _sync_folder(folder.parent)

    def _paths_after(self, folder: str, path: str) -> Iterable[str]:
        # obstore would ask for each file's size and time as well.
        with os.scandir(self.root / folder) as found:
            return sorted(later for file in found if (later := f"{folder}/{file.name}") > path)

    def _delete(self, paths: Sequence[str], with_folders: bool) -> None:
        for path in paths:
            (self.root / path).unlink(missing_ok=True)
            # Another writer may be about to put a file in one at the top.
            if with_folders and path.count("/") > 1:
                with suppress(OSError):
                    (self.root / path).parent.rmdir()


@dataclass(frozen=True)
class ObjectStore(Store):
    root: str
    poll_seconds = 0.5
    idle_poll_seconds = 2
    in_place_seconds = 60
    _read_together = 256_000

    @property
    def _advice(self) -> str:
        return advice_for(self.root)

    def _objects(self) -> obstore.store.ObjectStore:
        return object_client(self.root)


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

    def write_rows(self, stem: str, rows: pa.Table) -> tuple[StoredFile, Footer | None]:
        return self.write_table(stem, rows), None

    def _objects(self) -> obstore.store.MemoryStore:
        return self._memory

    def _delete(self, paths: Sequence[str], with_folders: bool) -> None:
        super()._delete(paths, with_folders)
        for path in paths:
            self._tables.pop(path, None)


def open_store(root: Path | str) -> Store:
    """`root` is a folder, or as text s3://bucket/prefix, or the same with gs or az."""
    return FolderStore(root) if isinstance(root, Path) else ObjectStore(root)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
