"""Images in messages. One that is only referred to, by an address or a path, is never opened."""

import base64
import re
from typing import Any

from msgspec import Struct

_DATA_URL = re.compile(r"data:([\w.+/-]*)[^,]{0,200};base64,")
_HOLDERS = ("image", "image_url", "inline_data", "inlineData", "file_data", "fileData", "source", "s3Location")
_MEDIA_TYPES = ("media_type", "mime_type", "mimeType", "mediaType")
_PAYLOADS = ("bytes", "data", "base64", "content", "url", "uri", "file_uri", "fileUri", "image", "image_url", "file_id")
_KINDS = ("image", "image_url", "input_image", "image-url")
_MAX_REFERENCE = 2000


class Image(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An image that the user sent. The turn's text has `[image]` in its place."""

    media_type: str | None = None
    data: bytes | None = None
    """None when the trace left the bytes out, as Strands does."""
    reference: str | None = None
    """An address or a path. It is never opened."""


def read_image(block: dict[str, Any], kind: str) -> Image | None:
    """The image in a content block of any provider's shape, or None if the block holds something else."""
    fields = block
    for holder in _HOLDERS:  # in the order in which they nest
        if isinstance(inner := fields.get(holder), dict):
            fields = fields | inner
    media_type = _text(fields, _MEDIA_TYPES) or (f"image/{name}" if (name := _text(fields, ("format",))) else None)
    if kind not in _KINDS and fields.get("modality") != "image" and not (media_type or "").startswith("image/"):
        return None
    if kind not in _KINDS and not _text(fields, (*_MEDIA_TYPES, "modality")):  # a Bedrock document has a `format` too
        return None
    payload = _text(fields, _PAYLOADS)
    if not payload or payload == "<replaced>":  # which Strands writes for bytes
        return Image(media_type=media_type)
    if inline := _DATA_URL.match(payload):
        return Image(media_type=inline[1] or media_type, data=_decoded(payload[inline.end() :]))
    data = _decoded(payload) if payload is _text(fields, _PAYLOADS[:4]) or len(payload) > _MAX_REFERENCE else None
    refers = data is None and len(payload) <= _MAX_REFERENCE
    return Image(media_type=media_type, data=data, reference=payload if refers else None)


def _text(fields: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((value for key in keys if isinstance(value := fields.get(key), str) and value), None)


def _decoded(text: str) -> bytes | None:
    try:
        return base64.b64decode(text, altchars=b"-_", validate=True)
    except ValueError:
        return None
