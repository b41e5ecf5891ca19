"""The lake's files: listing, atomic replacement and locks. Every path here is relative to the lake."""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from eval_pipeline.errors import InputError
from eval_pipeline.lake.tables import FORMAT_VERSION

_FORMAT = "_format"
_ABANDONED_AFTER_SECONDS = 3600


class File(NamedTuple):
    """A published file. Replacing it changes its version."""

    path: str
    size: int
    version: str


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        if "://" in str(location):
            raise InputError(f"The lake must be a local folder, not {location}.")
        self.root = Path(location).expanduser().resolve()
        if self.root.is_file():
            raise InputError(f"The lake must be a folder, but {self.root} is a file. Choose another with --lake.")
        self._prepared = False
        if (found := self.read(_FORMAT)) is not None and found.strip() != b"%d" % FORMAT_VERSION:
            raise InputError(
                f"{self.root} is a lake of format {found.strip().decode(errors='replace')[:20]}, and this release "
                f"reads format {FORMAT_VERSION}. Upgrade eval-pipeline."
            )

    def files(self, folder: str) -> list[File]:
        """The Parquet files under a folder, sorted by path."""
        found = []
        top = len(str(self.root)) + 1
        for parent, _, names in os.walk(self.root / folder):
            for name in names:
                with suppress(FileNotFoundError):
                    if name.endswith(".parquet"):
                        path = f"{parent}/{name}"
                        stat = os.stat(path)  # noqa: PTH116 - several times faster than pathlib on a large lake
                        found.append(File(path[top:], stat.st_size, f"{stat.st_mtime_ns}-{stat.st_ino}"))
        return sorted(found)

    def names(self, folder: str) -> list[str]:
        """The names of the entries directly in a folder."""
        return sorted(path.name for path in (self.root / folder).glob("*"))

    def read(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: str, content: bytes) -> None:
        with self._replacing(path) as staged:
            staged.write_bytes(content)

    def publish(self, draft: Path, path: str) -> None:
        """Puts a copy of a local file at `path`. A reader sees the old file or the new one, never a part."""
        with self._replacing(path) as staged:
            shutil.copyfile(draft, staged)

    def remove(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    @contextmanager
    def lock(self, names: Iterable[str]) -> Iterator[None]:
        """Waits for other writers of these names. A lock dies with its process."""
        from filelock import FileLock  # readers do not pay for the import

        self._prepare()
        with ExitStack() as held:
            for name in sorted(set(names)):  # one order everywhere, so that two writers cannot wait for each other
                held.enter_context(FileLock(self.root / "_state/locks" / name))
            yield

    @contextmanager
    def _replacing(self, path: str) -> Iterator[Path]:
        self._prepare()
        staged, target = self.root / "_state/staging" / uuid.uuid4().hex, self.root / path
        try:
            yield staged
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)

    def _prepare(self) -> None:
        if self._prepared:
            return
        try:
            for folder in ("_state/locks", "_state/staging"):
                (self.root / folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to the lake {self.root}: {error.strerror}. Choose another with --lake."
            ) from None
        self._prepared = True
        if self.read(_FORMAT) is None:
            self.write(_FORMAT, b"%d\n" % FORMAT_VERSION)
        for staged in (self.root / "_state/staging").iterdir():  # left by a process that was killed
            with suppress(FileNotFoundError):
                if time.time() - staged.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    staged.unlink()
