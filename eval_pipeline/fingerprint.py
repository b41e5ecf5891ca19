"""Short stable names for content, used to tell whether stored work is still current."""

import msgspec
import xxhash

_encode = msgspec.json.Encoder(order="deterministic", enc_hook=repr).encode


def fingerprint(*parts: object) -> str:
    """16 hex digits that change when any of the parts does."""
    return xxhash.xxh3_64_hexdigest(_encode(parts))
