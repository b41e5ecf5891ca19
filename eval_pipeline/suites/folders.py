"""A trial's working folder. It is kept in the lake as an archive, so that a command can check it at any later time."""

import io
import tarfile
import tempfile
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.store import Store
from eval_pipeline.privacy.archives import MASKED, masked_archive
from eval_pipeline.scratch import temporary_folder
from eval_pipeline.suites.failures import NotRunError

MAX_BYTES = 256 * 2**20
_making = threading.Lock()  # so that two trials do not each make the folder of originals
_LEFT_OUT = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".venv"})


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def archive_path(session_id: str) -> str:
    return f"_folders/{session_id}.tar.gz"


@cache
def _originals() -> "tempfile.TemporaryDirectory[str]":
    """Holds the archives that the lake has only masked, until this process ends, for it to check the real files."""
    return temporary_folder()


def _original(session_id: str) -> Path:
    return Path(_originals().name, fingerprint(session_id))


def save_folder(store: Store, session_id: str, folder: Path) -> None:
    size = 0

    def keep(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        if Path(member.name).name in _LEFT_OUT:
            return None
        if (size := size + member.size) > MAX_BYTES:
            raise NotRunError(f"The trial's folder holds over {MAX_BYTES // 2**20} MB. Remove some in `teardown`.")
        return member

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        if folder.is_dir():
            archive.add(folder, ".", filter=keep)
    if (masked := masked_archive(store.redactor, original := packed.getvalue())) is not original:
        with _making:
            _original(session_id).write_bytes(original)
    store.write(archive_path(session_id), masked)


def restore_folder(store: Store, session_id: str, folder: Path) -> bool:
    """Whether only a masked copy is left. Links that lead out of it, and devices, are left out."""

    def safe(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        try:
            return tarfile.data_filter(member, path)
        except tarfile.FilterError:
            return None

    if (packed := store.read(archive_path(session_id))) is None:
        return False
    if _originals.cache_info().currsize and _original(session_id).exists():
        packed = _original(session_id).read_bytes()
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter=safe)
        return MASKED.items() <= archive.pax_headers.items()
