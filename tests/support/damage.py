"""Seeded damage to values and bytes. `EVAL_FUZZ=100` makes every test that uses `seeds` a hundred times as long."""

import json
import os
import random
from contextlib import suppress

_ODD = [
    *(None, True, False, 0, -1, 1.5, 2**31, 2**63, -(2**63) - 1, 10**30, 1e308, float("nan"), float("inf")),
    *("", " ", "0", "-1", "nan", "1e999", "9" * 30, "\x00", "\ud800", "é車\u202e", "{", "[/]", "../x", "a\nb", "²"),
    *("0001-01-01T00:00:00+10:00", "9999-12-31T23:59:59-10:00", "2026-13-45", "${", "a:b"),
    *([], {}, [[]], [{}], [None], [1, "a"], {"": None}, {"role": "user"}, {"type": []}),
]
_BYTES = [
    b"",
    *(bytes([each]) for each in b"\x00\xff\n\r\t \"'\\{}[],;:-#&*!|0"),
    b"\xef\xbb\xbf",
    b"1e999",
    b"\\ud800",
]


def seeds(count):
    return range(count * int(os.environ.get("EVAL_FUZZ", 1)))


def damaged(value, seed):
    """A copy with a few values changed, lost or repeated, also in the JSON within its texts."""
    rng, top = random.Random(seed), [json.loads(json.dumps(value))]
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        _damage(top, rng)
    return top[0] if top else None


def _damage(top, rng):
    if not (places := list(_places(top))):
        return
    holder, key = rng.choice(places)
    old, draw = holder[key], rng.random()
    if draw < 0.8 and isinstance(old, str) and old.startswith(("{", "[")):
        with suppress(ValueError):
            holder[key] = json.dumps(damaged(json.loads(old), draw))
            return
    if draw < 0.15:
        del holder[key]
    elif draw < 0.3:
        other, its_key = rng.choice(places)
        holder[key] = json.loads(json.dumps(other[its_key]))
    elif draw < 0.35:
        holder[key] = [old, old]
    else:
        holder[key] = json.loads(json.dumps(rng.choice(_ODD)))


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def damaged_bytes(data, seed):
    rng, data = random.Random(seed), bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 20, len(data) // 3])] = rng.choice([*_BYTES, rng.randbytes(2)])
    return bytes(data)


def damaged_json(value, seed):
    """Damaged in its values, or at every fourth seed in its bytes."""
    whole = json.dumps(value, indent=None if seed % 8 else 1).encode()
    return json.dumps(damaged(value, seed)).encode() if seed % 4 else damaged_bytes(whole, seed)
