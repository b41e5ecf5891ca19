"""A lake's files in a local folder. A file is replaced by a rename, and a lock is a file lock."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from eval_pipeline.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

_ABANDONED_AFTER_SECONDS = 3600


class Folder:
    def __init__(self, location: str) -> None:
        self.root = Path(location).expanduser().resolve()
        if self.root.is_file():
            raise InputError(f"The lake must be a folder, but {self.root} is a file. Choose another with --lake.")
        self._staging, self._locks = self.root / "_state/staging", self.root / "_state/locks"

    def files(self, folder: str) -> Iterator[tuple[str, int, str]]:
        top = len(str(self.root)) + 1
        for parent, _, names in os.walk(self.root / folder, onerror=_unless_absent):
            for name in names:
                with suppress(FileNotFoundError):
                    if name.endswith(".parquet"):
                        path = f"{parent}/{name}"
                        stat = os.stat(path)  # noqa: PTH116 - several times faster than pathlib on a large lake
                        yield path[top:], stat.st_size, f"{stat.st_mtime_ns}-{stat.st_ino}"

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in (self.root / folder).iterdir()]
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, path: str, footer_only: bool) -> "pa.NativeFile | None":
        import pyarrow as pa  # a query does not pay for the import

        try:
            return pa.OSFile(f"{self.root}/{path}")
        except FileNotFoundError:
            return None

    def put(self, path: str, content: bytes | Path) -> None:
        try:
            self._put(path, content)
        except FileNotFoundError:  # `forget` took the copy for an abandoned one
            self._put(path, content)

    def _put(self, path: str, content: bytes | Path) -> None:
        staged, target = self._staging / uuid.uuid4().hex, self.root / path
        try:
            if isinstance(content, bytes):
                staged.write_bytes(content)
            else:
                shutil.copyfile(content, staged)
            with staged.open("rb+") as file:
                os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)

    def remove(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def lock(self, name: str) -> AbstractContextManager[object]:
        from filelock import FileLock  # readers do not pay for the import

        return FileLock(self._locks / name)

    def prepare(self, is_new: bool) -> None:
        try:
            for folder in (self._locks, self._staging):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to the lake {self.root}: {error.strerror}. Choose another with --lake."
            ) from None
        self.remove_abandoned(_ABANDONED_AFTER_SECONDS)

    def remove_abandoned(self, after_seconds: float) -> None:
        """Removes the copies that killed processes left half made."""
        for staged in self._staging.iterdir():
            with suppress(FileNotFoundError):
                if time.time() - staged.stat().st_mtime >= after_seconds:
                    staged.unlink()


def _unless_absent(error: OSError) -> None:
    """A folder that cannot be listed must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error
