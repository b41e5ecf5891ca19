"""A lake's files on S3. A file is replaced by one upload, and read by one download, so it never tears."""

import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.lake.lease import Lease
from eval_pipeline.lake.objects import Objects, Refused
from eval_pipeline.scratch import own_folder

_MAX_FILE_BYTES = 5 * 2**30  # S3's limit for one upload
_FOOTER_BYTES = 256 * 2**10
_ATTEMPTS = 8
# Copies up to this size are held in memory, and larger ones in temporary files.
_SMALL_BYTES = 256 * 2**10
_KEPT_SMALL, _KEPT_LARGE, _KEPT_BYTES = 1000, 64, 2 * 2**30


class _Turn(threading.local):
    """A thread's leases, and the ETag of each file (None if absent) as seen since it last took one."""

    def __init__(self) -> None:
        self.leases: list[Lease] = []
        self.seen: dict[str, str | None] = {}


class Bucket:
    def __init__(self, url: str) -> None:
        self.objects = Objects(url)
        self.root = self.objects.root
        self._turn = _Turn()

    def files(self, folder: str) -> list[tuple[str, int, str]]:
        found = [each for each in self.objects.list(folder) if each[0].endswith(".parquet")]
        self._turn.seen = {path: etag for path, etag in self._turn.seen.items() if not path.startswith(folder)}
        for path, _, etag in found:
            self._saw(path, etag)
        return found

    def names(self, folder: str) -> set[str]:
        return {path.rpartition("/")[2] for path, _, _ in self.objects.list(folder, Delimiter="/")} - {""}

    def read(self, path: str) -> bytes | None:
        try:
            etag, content = self.objects.get(path, lambda reply, chunks: (reply["ETag"], b"".join(chunks)))
        except Refused:
            etag = content = None
        self._saw(path, etag)
        return content

    def open(self, path: str, footer_only: bool) -> pa.NativeFile | None:
        """While a thread holds a lock, it asks for each file of a table only once."""
        etag, copy = _copies.get(f"{self.root}/{path}")
        seen = self._turn.seen.get(path, "") if path.endswith(".parquet") else ""
        if seen is None or seen == etag:
            return copy if seen else None
        arguments = {"IfNoneMatch": etag} if etag else {}
        if footer_only:
            arguments["Range"] = f"bytes=-{_FOOTER_BYTES}"
        try:
            file = self.objects.get(path, partial(self._take, path), **arguments)
        except Refused as refusal:
            self._saw(path, etag if refusal.unchanged else None)
            return copy if refusal.unchanged else None
        return self.open(path, footer_only=False) if file is None else file

    def _take(self, path: str, reply: Any, chunks: Iterator[bytes]) -> pa.NativeFile | None:
        """None if this is the end of a file, and too short to hold its footer."""
        self._saw(path, reply["ETag"])
        if reply.get("ContentRange", "bytes 0-").startswith("bytes 0-"):
            return _copies.add(f"{self.root}/{path}", reply["ETag"], chunks, reply["ContentLength"])
        tail = b"".join(chunks)
        fits = int.from_bytes(tail[-8:-4], "little") + 8 <= len(tail)  # a Parquet file ends with its footer's size
        return pa.BufferReader(tail) if fits else None

    def put(self, path: str, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            self._put(path, content)
            return
        if (size := content.stat().st_size) > _MAX_FILE_BYTES:
            raise IncompleteError(f"{self.root}/{path} would be over S3's limit of 5 GB for one upload.")
        etag = self._put(path, content)
        with content.open("rb") as file:  # the next stage reads it
            _copies.add(f"{self.root}/{path}", etag, iter(lambda: file.read(2**20), b""), size)

    def _put(self, path: str, content: bytes | Path) -> str:
        """Under a lock, only a version that was seen while the lock was held is ever replaced.

        So a writer that stalls after its last check of the lease still cannot overwrite its successor's file.
        """
        upload, etag = uuid.uuid4().hex, self._turn.seen.get(path)
        for _ in range(_ATTEMPTS):
            self._check_leases()
            condition = {} if not self._turn.leases else {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
            with ExitStack() as files, suppress(Refused):
                body = content if isinstance(content, bytes) else files.enter_context(content.open("rb"))
                reply = self.objects.call("put_object", path, Body=body, Metadata={"upload": upload}, **condition)
                break
            reply = self.objects.head(path)
            if reply and reply["Metadata"].get("upload") == upload:  # it succeeded, and its first reply was lost
                break
            etag = reply and reply["ETag"]
        else:
            raise IncompleteError(f"Cannot write {self.root}/{path}: other writers keep replacing it.")
        self._saw(path, reply["ETag"])
        return str(reply["ETag"])

    def remove(self, path: str) -> None:
        condition = {}
        if self._turn.leases:
            # Asked anew, since another stage may have written a mark that no lock guards.
            if not (found := self.objects.head(path)):
                return
            self._check_leases()
            condition = {"IfMatch": found["ETag"]}
        with suppress(Refused):
            self.objects.call("delete_object", path, **condition)
        self._turn.seen.pop(path, None)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        turn = self._turn
        with Lease(self.objects, name) as lease:
            turn.leases.append(lease)
            turn.seen = {}
            try:
                yield
            finally:
                turn.leases.remove(lease)
                turn.seen = {}

    def prepare(self, is_new: bool) -> None:
        """Refuses to start a lake on a server that ignores conditions, where writers would not take turns."""
        if is_new:
            probe = f"_state/staging/{uuid.uuid4().hex}"
            with suppress(Refused):
                self.objects.call("put_object", probe, Body=b"", IfMatch='"0"')
                self.objects.call("delete_object", probe)
                raise InputError(f"Cannot use {self.objects.what}: its server ignores conditional writes (If-Match).")

    def _saw(self, path: str, etag: str | None) -> None:
        if self._turn.leases:
            self._turn.seen[path] = etag

    def _check_leases(self) -> None:
        for lease in self._turn.leases:
            lease.check()


class _Copies:
    """The files that this process last wrote or read. They have no name on disk, so none outlives the process."""

    def __init__(self) -> None:
        self._small: dict[str, tuple[str, pa.NativeFile]] = {}
        self._large: dict[str, tuple[str, pa.NativeFile]] = {}
        self._lock = threading.Lock()

    def get(self, url: str) -> tuple[str | None, pa.NativeFile | None]:
        return self._small.get(url) or self._large.get(url) or (None, None)

    def add(self, url: str, etag: str, chunks: Iterable[bytes], size: int) -> pa.NativeFile:
        if size <= _SMALL_BYTES:
            copy, kept, most = pa.BufferReader(b"".join(chunks)), self._small, _KEPT_SMALL
        else:
            with tempfile.NamedTemporaryFile(dir=own_folder()) as file:
                file.writelines(chunks)
                file.flush()
                copy, kept, most = pa.OSFile(file.name), self._large, _KEPT_LARGE
        with self._lock:
            self._small.pop(url, None)
            self._large.pop(url, None)
            kept[url] = etag, copy
            while len(kept) > most or sum(each.size() for _, each in kept.values()) > _KEPT_BYTES:
                del kept[next(iter(kept))]
        return copy


_copies = _Copies()
