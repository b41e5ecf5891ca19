"""The lake's files: listing, atomic replacement and locks. Every path here is relative to the lake."""

import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from eval_pipeline.errors import InputError
from eval_pipeline.lake.folder import Folder
from eval_pipeline.lake.tables import FORMAT_VERSION

if TYPE_CHECKING:
    import pyarrow as pa

    from eval_pipeline.lake.bucket import Bucket
    from eval_pipeline.privacy.policy import Policy
    from eval_pipeline.privacy.redactor import Redactor

_FORMAT, _MASKED, _MOVED = "_format", "_state/masked", "_state/moved"


class File(NamedTuple):
    """A published file. Replacing it changes its version."""

    path: str
    size: int
    version: str


class _Held(threading.local):
    def __init__(self) -> None:
        self.names: set[str] = set()


class Store:
    """A lake in a folder, or at `s3://bucket/prefix`."""

    def __init__(self, location: str | os.PathLike[str], policy: "Policy | None" = None) -> None:
        self.medium, self._policy = _medium(str(location)), policy
        self.root: Path | str = self.medium.root
        self._prepared, self._held = False, _Held()
        self._format = self.read(_FORMAT)
        if self._format is not None and (found := self._format.strip()) != b"%d" % FORMAT_VERSION:
            raise InputError(
                f"{self.root} is a lake of format {found.decode(errors='replace')[:20]}, and this release "
                f"reads format {FORMAT_VERSION}. Upgrade eval-pipeline."
            )

    @cached_property
    def policy(self) -> "Policy":
        """What writers mask and how long data is kept. By default: credentials, and for ever."""
        from eval_pipeline.privacy.policy import Policy  # a query does not pay for the import

        return self._policy or Policy()

    @property
    def redactor(self) -> "Redactor":
        return self.policy.redactor

    def masked_with(self) -> set[str]:
        """The rules that everything stored has been masked with."""
        return set((self.read(_MASKED) or b"").decode().split())

    def note_masked(self, rules: set[str]) -> None:
        self.medium.put(_MASKED, "\n".join(sorted(rules)).encode())

    def note_move(self) -> None:
        """Call it between removing rows from one file and adding them to another, so that queries start again."""
        self.write(_MOVED, uuid.uuid4().hex.encode())

    def last_move(self) -> bytes | None:
        return self.read(_MOVED)

    def exists(self) -> bool:
        """Whether anything has been written."""
        self._format = self._format or self.read(_FORMAT)
        return self._format is not None

    def files(self, folder: str) -> list[File]:
        """The Parquet files under a folder, sorted by path."""
        return sorted(map(File._make, self.medium.files(folder)))

    def names(self, folder: str) -> list[str]:
        """The names of the entries directly in a folder."""
        return sorted(self.medium.names(folder))

    def read(self, path: str) -> bytes | None:
        return self.medium.read(path)

    def open(self, path: str, footer_only: bool = False) -> "pa.NativeFile | None":
        """A Parquet file as it is now, whatever writers do later."""
        return self.medium.open(path, footer_only)

    def write(self, path: str, content: bytes) -> None:
        self._prepare()
        self.medium.put(path, content)

    def publish(self, draft: Path, path: str) -> None:
        """Puts a copy of a local file at `path`. A reader sees the old file or the new one, never a part."""
        self._prepare()
        self.medium.put(path, draft)

    def remove(self, path: str) -> None:
        self.medium.remove(path)

    def remove_abandoned(self) -> None:
        """Removes the copies that killed writers left, which may hold what has since been removed or masked."""
        from eval_pipeline import scratch  # a query does not pay for the import

        scratch.remove_abandoned()
        if isinstance(self.medium, Folder):  # an upload that is cut short leaves nothing
            self.medium.remove_abandoned(after_seconds=0)

    @contextmanager
    def lock(self, names: Iterable[str]) -> Iterator[None]:
        """Waits for other writers of these names. A lock does not outlive its process for long."""
        self._prepare()
        with ExitStack() as held:
            # One order everywhere, so that two writers cannot wait for each other. Nor does one wait for itself.
            for name in sorted(set(names) - self._held.names):
                held.enter_context(self.medium.lock(name))
                self._held.names.add(name)
                held.callback(self._held.names.remove, name)
            yield

    def _prepare(self) -> None:
        if self._prepared:
            return
        self.medium.prepare(is_new := not self.exists())
        if is_new:
            self.note_masked(self.policy.rules)
            self.medium.put(_FORMAT, b"%d\n" % FORMAT_VERSION)
        elif not (rules := self.masked_with()) <= self.policy.rules:
            self.note_masked(rules & self.policy.rules)  # this writer masks less
        self._prepared = True


def _medium(location: str) -> "Folder | Bucket":
    if location.lower().startswith("s3://"):
        from eval_pipeline.lake.bucket import Bucket  # boto3 is slow to import

        return Bucket(location)
    if "://" in location:
        raise InputError(f"The lake must be a folder or s3://bucket/prefix, not {location}.")
    return Folder(location)
