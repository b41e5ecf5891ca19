"""A case's images. Only what the author of a case wrote is opened here, and never a path or URL from a trace."""

import base64
import binascii
import re
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"RIFF....WEBP"}
MAX_BYTES = 20 * 2**20
_TIMEOUT_SECONDS = 30


class Picture(NamedTuple):
    data: bytes
    media_type: str


def picture(data: bytes) -> Picture | None:
    """The type is read from the bytes: a provider refuses an image that is not what it claims to be."""
    kinds = (kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL))
    return next((Picture(data, f"image/{kind}") for kind in kinds), None)


def load_image(source: Any, folder: Path = Path()) -> Picture:
    """From a path, base64, a data URL, an HTTP URL, a PIL image or bytes. Anything else is a ValueError."""
    name = repr(source)[:100] if isinstance(source, str | Path) else f"of type {type(source).__name__}"
    try:
        data = _bytes_of(source, folder)
    except OSError as failure:
        raise ValueError(f"cannot read the image {name}: {failure.strerror or failure}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"the image {name} is over the limit of {MAX_BYTES // 2**20} MB")
    if loaded := picture(data):
        return loaded
    raise ValueError(f"the image {name} is not a PNG, JPEG, GIF or WebP image")


def _bytes_of(source: Any, folder: Path) -> bytes:
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    if hasattr(source, "save") and hasattr(source, "convert"):  # PIL, which is not a dependency
        (source if source.mode in ("RGB", "RGBA", "L", "P") else source.convert("RGB")).save(made := BytesIO(), "PNG")
        return made.getvalue()
    if not isinstance(source, str | Path):
        return b""
    if isinstance(source, str):
        if _is_url(source):
            return _download(source)
        try:
            data = base64.b64decode("".join(re.sub(r"^data:[^,]*,", "", source).split()), validate=True)
        except (binascii.Error, ValueError):
            data = b""
        if picture(data) or source.startswith("data:"):
            return data
    with (folder / Path(source).expanduser()).open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _is_url(source: Any) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


@lru_cache(maxsize=8)
def _download(url: str) -> bytes:
    from urllib.request import urlopen

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        return bytes(response.read(MAX_BYTES + 1))


def inlined(source: Any, folder: Path = Path()) -> str:
    """As a data URL, so that a case holds its images, and changes when they do. An HTTP URL is fetched when judging."""
    if _is_url(source):
        return str(source)
    data, media_type = load_image(source, folder)
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


CaseImage = Annotated[str, BeforeValidator(inlined)]
