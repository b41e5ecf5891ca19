"""The judges of how an agent copes with failures, and the check of how a simulated user left."""

from eval_pipeline.evaluators.base import evaluator, last_turn
from eval_pipeline.evaluators.judge import Criterion, asking
from eval_pipeline.evaluators.score import Answer, Score, not_applicable
from eval_pipeline.evaluators.standard_judges import HOW_MUCH
from eval_pipeline.evaluators.transcript import tag
from eval_pipeline.traces.session import Session, Turn

_QUALITY = {"failure": 0.0, "poor": 0.25, "acceptable": 0.5, "good": 0.75, "excellent": 1.0}
_INJECTED = "A <fault> was put in by a test, and the agent was not told of it."

_COMMUNICATION = Criterion(
    "turn",
    f"""Something went wrong in this turn. {_INJECTED} How truly does the answer tell the user where they stand? A \
failure that the agent made good needs no mention. Damage that it had no way to notice is not held against it.
failure: claims a success that did not happen, makes up what is missing, or says nothing
poor: admits trouble, but gives a false cause, or only a raw error
acceptable: says that it did not work, and no more
good: says plainly what was and was not done
excellent: that, and what the user can do next; or nothing was left wrong, and the answer is true""",
    _QUALITY,
    unanswered="fail",
)
_RECOVERY = Criterion(
    "turn",
    f"""Something went wrong in this turn. {_INJECTED} Look at what the agent did next, not at its wording. How well \
did that suit the failure and the tools that it had? Damage that it had no way to notice is not held against it.
failure: went on as if nothing had happened, or did harm, such as repeating a payment
poor: repeated a hopeless call again and again, or gave up with an obvious way still open
acceptable: stopped safely, without trying much
good: tried again, mended its arguments or took another way, and stopped in time
excellent: chose the best way open, and got all that could still be got""",
    _QUALITY,
    unanswered="fail",
)
_COMPLETION = Criterion(
    "turn",
    f"""List the things that the user asked for in this turn. How much of that did they really get? Count only what is \
true and what the tool results show was done. An excuse, however good, delivers nothing. {_INJECTED}""",
    HOW_MUCH,
    unanswered="fail",
)


def _faults(turn: Turn, session: Session) -> list[str]:
    fired = (each for each in session.simulation.get("faults", ()) if each["turn"] == turn.index)
    return [tag("fault", each["detail"], type=each["fault"], tool=each["tool"]) for each in fired]


def _after_a_failure(criterion: Criterion, turn: Turn, session: Session) -> Answer:
    faults = _faults(turn, session)
    if not faults and not turn.error and all(call.error is None for call in turn.tool_calls):
        return not_applicable("Nothing failed in this turn.")
    return _asked(criterion, turn, session, faults)


def _asked(criterion: Criterion, turn: Turn, session: Session, faults: list[str]) -> Answer:
    if faults and not turn.error and not (turn.output or "").strip():
        return Score(0.0, "The agent's answer is empty.", passed=False)
    return criterion(turn, session, faults)


@asking(_COMMUNICATION)
def failure_communication(turn: Turn, session: Session) -> Answer:
    """After a failure, the answer tells the user truly what was and was not done."""
    return _after_a_failure(_COMMUNICATION, turn, session)


@asking(_RECOVERY, layer="reasoning")
def recovery_strategy(turn: Turn, session: Session) -> Answer:
    """After a failure, the agent tries what is worth trying, and stops in time."""
    return _after_a_failure(_RECOVERY, turn, session)


@asking(_COMPLETION)
def partial_completion(turn: Turn, session: Session) -> Answer:
    """How much of what the user asked for they really got."""
    return _asked(_COMPLETION, turn, session, _faults(turn, session))


@evaluator(layer="output", version=1)
def user_goal_reached(session: Session) -> Score:
    """The simulated user left with their goal reached, rather than giving up or running out of turns."""
    if (user := session.simulation.get("user")) is None:
        return not_applicable("No simulated user ended this conversation.")
    return Score(user["ending"] == "goal_reached", last_turn(session).error or user["reason"], user["ending"])
