"""Finds texts that are nearly the same, by the share of letter triples that they have in common."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np


class KnownTexts:
    def __init__(self, max_similarity: float, texts: Iterable[str] = ()) -> None:
        self._bar = max_similarity
        self._sizes = array("i")
        self._holders: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        for text in texts:
            self._add(_triples(text))

    def add_if_new(self, text: str) -> bool:
        triples = _triples(text)
        holders = np.frombuffer(b"".join(self._holders[each] for each in triples), np.intc)
        shared = np.bincount(holders, minlength=len(self._sizes))
        if (shared / (len(triples) + np.array(self._sizes) - shared) >= self._bar).any():
            return False
        self._add(triples)
        return True

    def _add(self, triples: set[str]) -> None:
        for each in triples:
            self._holders[each].append(len(self._sizes))
        self._sizes.append(len(triples))


def _triples(text: str) -> set[str]:
    """Letter case, punctuation and the choice of a number make no new case."""
    words = re.findall(r"[^\W_]+", re.sub(r"\d[\d,.]*", "0", text.casefold())) or [text]
    plain = f" {' '.join(words)} "
    return {plain[at : at + 3] for at in range(max(len(plain) - 2, 1))}
