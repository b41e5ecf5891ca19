"""The failures that need no model: tool errors, loops, repeated calls and crashes, beside the failed scores."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from eval_pipeline.diagnosis.finding import MAX_EVIDENCE, FailedScore, Finding, located
from eval_pipeline.diagnosis.from_scores import from_scores
from eval_pipeline.diagnosis.taxonomy import CATEGORIES
from eval_pipeline.evaluators.json_values import is_masked
from eval_pipeline.evaluators.recording_check import call_key
from eval_pipeline.plain_text import shortened
from eval_pipeline.traces.session import Session, ToolCall, Turn

VERSION = 4  # raise it when the same session could get other findings
_LOOP = 3  # the same call with the same outcome, this often in one turn
_MOST_OF_A_KIND = 20
# A bare number may be an order's. It is a status where it begins the text, or follows a word that says so.
_STATUS = r"(?:^|(?:http|status|code|error|returned)\W{0,4})"
_ERRORS = {
    category: re.compile(pattern, re.IGNORECASE)
    for category, pattern in {
        "rate_limited": rf"rate.?limit|throttl|too many requests|quota|{_STATUS}429\b",
        "timeout": rf"time[d ]*out|deadline|{_STATUS}(?:408|504)\b",
        "access_denied": r"unauthori[sz]ed|unauthenticated|forbidden|access.?denied|permission|credential|"
        rf"(?:invalid|expired).?(?:api.?key|token)|{_STATUS}40[13]\b",
        "wrong_tool": r"unknown tool|no such tool",
        "bad_arguments": r"(?:invalid|missing|unexpected|required)\b.{0,30}(?:argument|parameter|field|input)"
        rf"|validation|field required|bad request|malformed|{_STATUS}(?:400|422)\b",
        "not_found": rf"not.?found|no such|does not exist|lookuperror|{_STATUS}404\b",
        "service_error": r"unavailable|internal.?(?:server|error)|bad gateway|connection|out of memory|"
        rf"{_STATUS}50\d\b",
    }.items()
}
# These explain no other failure, so they are the root only where there is nothing else.
_MINOR = ("repeated_call", "slow", "costly")


def find_in_code(session: Session, failed: Sequence[FailedScore]) -> list[Finding]:
    """In the order in which they happened. The root is the first that the agent did not recover from."""
    own = [found for turn in session.turns for found in (*_errors(session, turn), *_repeats(session, turn))]
    own += [located(session, turn, "crash", turn.error) for turn in session.turns if turn.error]
    findings = sorted([*own, *from_scores(session, failed, own)], key=_order)
    if not findings:
        return []
    last_success = {call.name: call.seq for call in session.tool_calls if call.error is None}
    failed_calls = {call.seq for call in session.tool_calls if call.error is not None}

    def is_minor(found: Finding) -> bool:
        recovered = found.seq in failed_calls and last_success.get(found.tool or "", -1) > (found.seq or 0)
        return recovered or found.category in _MINOR

    root = min(findings, key=is_minor)
    root.role, root.fix = "root", CATEGORIES[root.category].fix
    later = dict.fromkeys(_mention(each) for each in findings if _moment(each) > _moment(root))
    root.consequences = shortened(f"It was followed by: {'; '.join(later)}.", MAX_EVIDENCE) if later else None
    return findings


def category_of_error(text: str, parameters: Iterable[str] = ()) -> str:
    """A tool's own complaint seldom says "argument". It names one of the call's `parameters`."""
    text = text[:1000]
    if known := next((category for category, pattern in _ERRORS.items() if pattern.search(text)), None):
        return known
    names = "|".join(".?".join(map(re.escape, name.split("_"))) for name in parameters)
    complaint = rf"\b(?:invalid|bad|illegal)\W+(?:{names})\b|\b(?:{names})\W+(?:must|should|is invalid|is not valid)\b"
    return "bad_arguments" if names and re.search(complaint, text, re.IGNORECASE) else "tool_error"


def _moment(found: Finding) -> tuple[int, int, int]:
    """A turn's calls, then its crash, then the call that it left out, then its answer."""
    return (
        found.turn,
        0 if found.seq is not None else {"crash": 1, "missed_tool": 2}.get(found.category, 3),
        found.seq or 0,
    )


def _order(found: Finding) -> tuple[object, ...]:
    """At one step, the finding that also knows the right tool says more."""
    return _moment(found), found.expected_tool is None


def _mention(found: Finding) -> str:
    if found.seq is None and found.evaluator:
        return f"{found.evaluator} failed"
    return CATEGORIES[found.category].title.lower() + (f" at {found.tool}" if found.tool else "")


def _errors(session: Session, turn: Turn) -> Iterator[Finding]:
    for call in [call for call in turn.tool_calls if call.error is not None][:_MOST_OF_A_KIND]:
        # Some traces mark a call as failed, and have the message as its result.
        text = max(call.error or "", call.result or "", key=len) or "The call failed, with no message."
        parameters = call.arguments if isinstance(call.arguments, dict) else ()
        yield located(session, call, category_of_error(text, parameters), text)


def _repeats(session: Session, turn: Turn) -> Iterator[Finding]:
    """A call whose result changes, as in polling, is no repeat. Nor is one more try after an error.

    Calls that look the same once masked may have differed.
    """
    same: defaultdict[object, list[ToolCall]] = defaultdict(list)
    for call in turn.tool_calls if len(turn.tool_calls) > 1 else ():
        if call.arguments is not None:
            same[call.agent_run, call_key(call.name, call.arguments), call.result, call.error].append(call)
    repeated = [calls for calls in same.values() if len(calls) >= (2 if calls[0].error is None else _LOOP)]
    repeated = [calls for calls in repeated if not is_masked((calls[0].arguments, calls[0].result))]
    for calls in repeated[:_MOST_OF_A_KIND]:
        evidence = f"{calls[0].name} was called {len(calls)} times in one turn, with the same arguments and outcome."
        yield located(session, calls[1], "loop" if len(calls) >= _LOOP else "repeated_call", evidence)
