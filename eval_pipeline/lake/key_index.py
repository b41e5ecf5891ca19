"""Which of a table's files hold a key. A copy is kept in the lake, so that a command need not open every file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from eval_pipeline.lake.store import File

_PREFIX, _HOME = np.dtype("<u8"), np.dtype("<i4")
_Stored = tuple[list[File], memoryview, memoryview]


class KeyIndex:
    """The first 8 bytes of each key, sorted, and beside each the place of its file. It is never changed."""

    def __init__(self, files: Sequence[File], prefixes: NDArray[np.uint64], homes: NDArray[np.int32]) -> None:
        self.files, self._prefixes, self._homes = files, prefixes, homes

    @classmethod
    def decode(cls, content: bytes | None) -> Self:
        """Empty if there is no copy, or a damaged one: the table's files are the truth."""
        body = memoryview(content or b"")[8:]
        if content and content[:8] == xxh3_64_digest(body):
            with suppress(msgspec.DecodeError):
                files, prefixes, homes = msgspec.msgpack.decode(body, type=_Stored)
                return cls(files, np.frombuffer(prefixes, _PREFIX).copy(), np.frombuffer(homes, _HOME).copy())
        return cls([], np.empty(0, _PREFIX), np.empty(0, _HOME))

    def encode(self) -> bytes:
        body = msgspec.msgpack.encode((self.files, self._prefixes.data, self._homes.data))
        return xxh3_64_digest(body) + body

    def files_with(self, key: str) -> list[File]:
        """Those that may hold it."""
        if not self.files:
            return []
        prefix, files = np.uint64(int(key[:16], 16)), []
        at = int(self._prefixes.searchsorted(prefix))
        while at < len(self._prefixes) and self._prefixes[at] == prefix:
            files.append(self.files[self._homes[at]])
            at += 1
        return files

    def only(self, files: set[File]) -> "KeyIndex":
        stays = np.array([file in files for file in self.files], bool)
        if stays.all():
            return self
        kept, places = stays[self._homes], (stays.cumsum() - 1).astype(_HOME)
        return KeyIndex([file for file in self.files if file in files], self._prefixes[kept], places[self._homes[kept]])

    def adding(self, new: Mapping[File, NDArray[np.uint64]]) -> "KeyIndex":
        """With more files, each with its `prefixes`."""
        if not new:
            return self
        starts = np.concatenate(list(new.values()))
        homes = np.repeat(np.arange(len(new), dtype=_HOME) + len(self.files), [len(each) for each in new.values()])
        order = starts.argsort(kind="stable")
        at = self._prefixes.searchsorted(starts[order], "right")
        return KeyIndex(
            [*self.files, *new], np.insert(self._prefixes, at, starts[order]), np.insert(self._homes, at, homes[order])
        )


def prefixes(keys: Sequence[str]) -> NDArray[np.uint64]:
    return np.unique(np.frombuffer(bytes.fromhex("".join(keys)), ">u8")[::2].astype(_PREFIX))
