"""What an evaluator answers."""

from collections.abc import Mapping
from hashlib import sha256
from numbers import Real
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from eval_pipeline.evaluators.transcript import Excerpt
from eval_pipeline.models import Block, UnreadableReplyError
from eval_pipeline.models.schema import unfenced

Status = Literal["scored", "not_applicable", "unknown", "error", "skipped"]
_STATUSES = get_args(Status)
_NUMBERS = (bool, float, Real)  # the last covers the others, but is slow to ask
UNKNOWN = "unknown"


class Flaw(Struct, frozen=True, omit_defaults=True):
    """What a failed check knows of the failure, so that diagnosis need not read its reason."""

    category: str  # as in `diagnoses`
    seq: int | None = None  # of the tool call to blame
    turn: int | None = None  # where no call is
    expected_tool: str | None = None


class Score(Struct, gc=False):
    """`score` lies in 0 to 1, and higher is better. It and `passed` are None unless the status is "scored"."""

    score: float | None = None
    reason: str | None = None
    label: str | None = None
    passed: bool | None = None
    """When left out, the evaluator's `pass_at` decides."""
    status: Status = "scored"
    flaw: Flaw | None = None


class _Reply(Struct):
    label: str | int | float | bool
    reason: str | None = None


class Question(Struct, frozen=True):
    """What a judge answers in place of a score. The model is sent `blocks` and then `closing`, as one message."""

    excerpt: Excerpt | None
    closing: str
    scale: Mapping[str, float]
    about: str | None = None  # opens the row's reason
    keep: frozenset[int] = frozenset()  # the calls whose results are being judged, and are never shortened

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The transcript. Of two questions about one session, one's blocks are the start of the other's."""
        return self.excerpt.blocks if self.excerpt else ()

    @property
    def size(self) -> int:
        """Bytes of text."""
        return (self.excerpt.size if self.excerpt else 0) + len(self.closing.encode())

    @property
    def digest(self) -> str:
        """Stands for all that is sent, and takes no longer for a long transcript."""
        return sha256(f"{self.excerpt.digest if self.excerpt else ''}{self.closing}".encode()).hexdigest()

    @property
    def prompt(self) -> str:
        """The message as text, with a line in place of each image."""
        shown = (
            each if isinstance(each, str) else f"[{each.media_type}, {len(each.data)} bytes]\n" for each in self.blocks
        )
        return "".join(shown) + self.closing

    def within(self, size: int) -> "Question | None":
        """The same question in at most `size` bytes of text, or None if shortening tool results is not enough."""
        if self.size <= size:
            return self
        shorter = self.excerpt and self.excerpt.within(size - len(self.closing.encode()), self.keep)
        return msgspec.structs.replace(self, excerpt=shorter) if shorter else None

    def read(self, reply: str) -> tuple[str, str | None]:
        """The label, spelt as in the scale, and the reason."""
        text = unfenced(reply)
        try:
            said = msgspec.json.decode(text, type=_Reply)
        except (ValueError, RecursionError):
            raise UnreadableReplyError(f"The judge's reply is not JSON with a label: {text[:200]!r}") from None
        if said.label in self.scale:
            return str(said.label), said.reason
        for label in (*self.scale, UNKNOWN):
            if spelling(label) == spelling(str(said.label)):
                return label, said.reason
        raise UnreadableReplyError(
            f"The judge answered {str(said.label)[:100]!r}; expected one of: {', '.join(self.scale)}."
        )

    def score(self, label: str, reason: str | None) -> Score:
        """What a verdict is worth. Only labels are stored, so giving a label another score costs nothing."""
        count = self.excerpt.n_shortened if self.excerpt else 0
        note = (
            f"[{count} tool result{'s were' if count > 1 else ' was'} shortened to fit the judge.]" if count else None
        )
        reason = " ".join(filter(None, [self.about, reason, note])) or None
        if label == UNKNOWN:
            return Score(None, reason, UNKNOWN, status="unknown")
        return Score(self.scale[label], reason, label)


Answer = Score | Question
Row = tuple[int | None, int | None, Answer]  # turn, seq and answer


class Parts(dict[int | None, Answer]):
    """What a judge answers when a subject gets several rows, or none: an answer for each `seq`."""


def spelling(label: str) -> str:
    return label.strip().casefold()


def not_applicable(reason: str) -> Score:
    """There was nothing to grade, which is neither a pass nor a fail."""
    return Score(status="not_applicable", reason=reason)


def unknown(reason: str) -> Score:
    """There was something to grade, but too little evidence. Unlike `not_applicable`, it lowers coverage."""
    return Score(status="unknown", reason=reason)


MASKED = unknown("The result depends on text that is redacted.")


def error(reason: str) -> Score:
    return Score(status="error", reason=_text(reason))


def as_score(answer: Any, name: str, pass_at: float) -> Score:
    """An evaluator's answer as a valid Score. Anything that is not a score becomes an error, never a number."""
    given = answer if isinstance(answer, Score) else Score(answer)
    reason, label = _text(given.reason), _text(given.label)
    if given.status != "scored":
        if given.status not in _STATUSES:
            return error(f"The evaluator '{name}' returned the unknown status {given.status!r}.")
        return Score(None, reason, label, None, given.status)
    value: Any = given.passed if given.score is None else given.score
    if type(value).__module__ == "numpy" and value.size == 1:
        value = value.item()
    if not isinstance(value, _NUMBERS) or not 0 <= float(value) <= 1:  # NaN fails the comparison too
        return error(
            f"The evaluator '{name}' returned {repr(value)[:100]}. "
            "It must return a bool, a number from 0 to 1, a Score, or not_applicable(reason)."
        )
    if given.passed is not None:
        passed = bool(given.passed)
    else:
        passed = value if isinstance(value, bool) else float(value) >= pass_at
    return Score(float(value), reason, label, passed, "scored", None if passed else given.flaw)


def _text(value: object) -> str | None:
    if value is None:
        return None
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()  # Parquet refuses half a surrogate pair
