"""A model's diagnosis of a session: one call, or for a long one a call for each part and one for the root cause."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from pydantic import BaseModel

from eval_pipeline.diagnosis import prompts
from eval_pipeline.diagnosis.finding import FailedScore, Finding, located
from eval_pipeline.diagnosis.parts import Block, around, blocks_of, parts_of
from eval_pipeline.diagnosis.prompts import Diagnosis, Failure, Failures, RootCause
from eval_pipeline.diagnosis.settings import Confidence, DiagnosisSettings
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.models import ContextOverflowError, UnreadableReplyError, Usage
from eval_pipeline.models.ask import Model
from eval_pipeline.models.engine import Engine
from eval_pipeline.plain_text import shortened
from eval_pipeline.traces.session import Session, ToolCall, Turn

_LEVELS = get_args(Confidence)
# Models find less in a longer text, even where it fits.
_MOST_BYTES, _LEAST_BYTES, _BYTES_PER_TOKEN = 120_000, 1500, 3
_REPLY_TOKENS = 400


class Diagnostician:
    def __init__(self, engine: Engine, settings: DiagnosisSettings, run: str | None) -> None:
        self.engine, self.model = engine, Model(engine, "diagnosis", settings.model, run)
        self._least = _LEVELS.index(settings.confidence)
        client, schema = self.model.client, Diagnosis.model_json_schema()
        self.version = fingerprint(client.identity, prompts.SYSTEM, schema, settings.confidence)[:12]
        self._size = _MOST_BYTES
        if context := client.settings.context_tokens:
            room = (context - min(client.wire.max_tokens, context // 4)) * _BYTES_PER_TOKEN
            self._size = min(max(int(0.85 * (room - len(prompts.SYSTEM))), _LEAST_BYTES), _MOST_BYTES)

    def to_buy(self, session: Session, failed: Sequence[FailedScore]) -> list[Usage]:
        """The likely usage of each call whose reply is not stored yet."""
        blocks = blocks_of(session, self._size)
        schema, questions = _questions(blocks, failed, self._size)
        stored = [self.model.stored(each, system=prompts.SYSTEM, schema=schema) for each in questions]
        unpaid = [(each, schema) for each, reply in zip(questions, stored, strict=True) if reply is None]
        if schema is Failures:
            failures = self._merged([reply for reply in stored if reply])
            last = _root_question(session, blocks, failures, self._size)
            if unpaid or (failures and self.model.stored(last, system=prompts.SYSTEM, schema=RootCause) is None):
                unpaid.append((last, RootCause))
        likely = partial(self.model.likely_usage, system=prompts.SYSTEM, output_tokens=_REPLY_TOKENS)
        return [likely(question, schema=schema) for question, schema in unpaid]

    async def diagnose(self, session: Session, failed: Sequence[FailedScore]) -> list[Finding]:
        """It raises ModelError unless every part got a usable reply."""
        size = self._size
        while True:
            blocks = blocks_of(session, size)
            try:
                return self._findings(session, *await self._within(size, session, blocks, failed))
            except ContextOverflowError as overflow:
                refused = min(size, sum(len(block.text.encode()) for block in blocks))
                if (size := int(refused * min(overflow.share or 1, 1) * 0.6)) < _LEAST_BYTES:
                    raise

    async def _within(
        self, size: int, session: Session, blocks: Sequence[Block], failed: Sequence[FailedScore]
    ) -> tuple[list[Failure], RootCause | None]:
        async def ask(question: str, schema: type[BaseModel], check: Any) -> Any:
            options: Any = {"system": prompts.SYSTEM, "reuse": True, "session_id": session.session_id}
            return (await self.model.ask(question, schema=schema, check=check, **options)).value

        schema, questions = _questions(blocks, failed, size)
        # Every part is awaited, so that no reply that is paid for is lost.
        asked = (ask(each, schema, partial(_check, session)) for each in questions)
        replies: list[Any] = await asyncio.gather(*asked, return_exceptions=True)
        if errors := [reply for reply in replies if isinstance(reply, BaseException)]:
            raise errors[0]
        if schema is Diagnosis:
            return replies[0].failures, replies[0].root_cause
        if not (failures := self._merged(replies)):
            return [], None
        check = partial(_check_root, min(len(failures), prompts.MOST_LISTED))
        return failures, await ask(_root_question(session, blocks, failures, size), RootCause, check)

    def _merged(self, replies: Sequence[Failures]) -> list[Failure]:
        """Parts overlap, so one failure may be found twice. The surest come first, then the earliest."""
        found = [each for reply in replies for each in reply.failures if self._is_sure(each)]
        found.sort(key=lambda each: (-_LEVELS.index(each.confidence), each.turn, each.call is None, each.call))
        unique: dict[object, Failure] = {}
        for each in found:
            unique.setdefault((each.turn if each.call is None else None, each.call, each.category), each)
        return list(unique.values())

    def _is_sure(self, failure: Failure) -> bool:
        return _LEVELS.index(failure.confidence) >= self._least

    def _findings(self, session: Session, failures: Sequence[Failure], root: RootCause | None) -> list[Finding]:
        findings = []
        for number, failure in enumerate(failures):
            if not self._is_sure(failure):
                continue
            findings.append(found := located(session, _place(session, failure), failure.category, failure.evidence))
            found.confidence = failure.confidence
            if root and number == root.failure:
                _explain(found, root, session)
            elif root and number in root.led_to:
                found.role = "consequence"
        return sorted(findings, key=lambda each: (each.turn, each.seq is None, each.seq))


def _explain(found: Finding, root: RootCause, session: Session) -> None:
    found.role = "root"
    for name in ("cause", "consequences", "impact", "noticed", "outcome", "fix", "fix_type", "expectation"):
        setattr(found, name, shortened(getattr(root, name), 2000) or None)
    tools = {tool.name for turn in session.turns for run in turn.agents for tool in run.tools}
    if root.expected_tool in tools.union(call.name for call in session.tool_calls) - {found.tool}:
        found.expected_tool = root.expected_tool


def _questions(blocks: Sequence[Block], failed: Sequence[FailedScore], size: int) -> tuple[type[BaseModel], list[str]]:
    if len(parts := parts_of(blocks, size)) == 1:
        return Diagnosis, [prompts.about_the_whole(parts[0], failed)]
    return Failures, [prompts.about_a_part(part, failed) for part in parts]


def _root_question(session: Session, blocks: Sequence[Block], failures: Sequence[Failure], size: int) -> str:
    listed = failures[: prompts.MOST_LISTED]
    places = [_place(session, each) for each in listed]
    steps = {(each.index, None) if isinstance(each, Turn) else (each.turn, each.seq) for each in places}
    return prompts.about_the_root(around(blocks, steps, size * 3 // 4), listed)


def _place(session: Session, failure: Failure) -> Turn | ToolCall:
    """A call's number is unique in its session, so it decides the turn too."""
    if failure.call is None:
        if 0 <= failure.turn < len(session.turns):
            return session.turns[failure.turn]
        raise UnreadableReplyError(f"The model's reply points at turn {failure.turn}, which the session does not have.")
    for call in session.tool_calls:
        if call.seq == failure.call:
            return call
    raise UnreadableReplyError(f"The model's reply points at call {failure.call}, which the session does not have.")


def _check(session: Session, reply: Failures) -> None:
    for failure in reply.failures:
        _place(session, failure)
    if isinstance(reply, Diagnosis) and (reply.failures or reply.root_cause):
        _check_root(len(reply.failures), reply.root_cause)


def _check_root(n_failures: int, root: RootCause | None) -> None:
    if root is None or not 0 <= root.failure < n_failures:
        raise UnreadableReplyError("The model's reply does not give one of its failures as the root cause.")
