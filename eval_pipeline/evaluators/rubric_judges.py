"""The judges that hold a session to the user's own rubric or assertions."""

from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import as_list
from eval_pipeline.evaluators.expectations import note
from eval_pipeline.evaluators.judge import NO_YES, Criterion, asking
from eval_pipeline.evaluators.output_checks import Filled
from eval_pipeline.evaluators.score import Answer, Parts, not_applicable
from eval_pipeline.evaluators.standard_judges import HOW_MUCH, MATCHES_REFERENCE
from eval_pipeline.traces.session import Session

_REFERENCE = "A reference, if given, shows one good solution; others may be as good."
OUTPUT_RUBRIC = Criterion(
    "session",
    f"How much of the rubric does the agent's final answer meet? Weigh its points as the rubric does. {_REFERENCE}",
    HOW_MUCH,
    unanswered="fail",
)
_HOLDS = Criterion(
    "session",
    "Is the assertion true of what the agent said and did? If it has several parts, all must hold.",
    NO_YES,
    unanswered="fail",
)
_MATCHES = replace(MATCHES_REFERENCE, level="session")


@asking(OUTPUT_RUBRIC, _HOLDS, _MATCHES, pass_at=0.75)
def output(
    session: Session,
    case: Case | None,
    rubric: Filled | None = None,
    assertions: Annotated[list[Filled], BeforeValidator(as_list)] = [],  # noqa: B006 - never changed
) -> Answer | Parts:
    """The answer meets `rubric`, and each of `assertions` holds. With neither, the case's expectations.

    Those are its assertions, or else its expected output. Each assertion gets a row of its own, labelled `no` or `yes`,
    whose `seq` is its place in the list.
    """
    reference = note("reference", case.of_turn(len(case.turns)).expected_output if case else None)
    if not rubric and not assertions and case:
        assertions = list(as_list(case.expected_assertion or None))
        for index, turn in enumerate(case.turns, 1):
            assertions += [f"In turn {index}: {each}" for each in as_list(turn.expected_assertion or None)]
        if reference and not assertions:
            return _MATCHES(session, session, reference)
    parts = Parts({None: OUTPUT_RUBRIC(session, session, note("rubric", rubric) + reference)} if rubric else {})
    for place, assertion in enumerate(assertions):
        parts[place] = _HOLDS(session, session, note("assertion", assertion), about=f"[{assertion.strip()}]")
    return parts or not_applicable("There is no rubric, no assertion, and no case that expects an answer.")


_TRAJECTORY = Criterion(
    "session",
    f"How much of the rubric do the agent's steps meet? Grade the tool calls, not the answer's wording. {_REFERENCE}",
    HOW_MUCH,
)
_SOUND_STEPS = """Every step that the task needs is taken, and none that it does not; a task that needs no tool gets \
none. Each step comes after those that it depends on, and uses their results. A failure changes the plan."""


@asking(_TRAJECTORY, layer="reasoning", pass_at=0.75)
def trajectory_quality(session: Session, case: Case | None, rubric: Filled = _SOUND_STEPS) -> Answer:
    """The tool calls, taken together, are a sound way to do the task, or meet `rubric`."""
    if not any(turn.tool_calls_known for turn in session.turns):
        return not_applicable("The trace would not show tool calls.")
    reference = note("reference", case.expected_trajectory if case else None)
    return _TRAJECTORY(session, session, note("rubric", rubric) + reference)


_INTERACTIONS = Criterion(
    "session",
    f"""How much of the rubric is met by the way that work and information pass between agents, and from turn to \
turn? If an agent is named above, grade its part alone. {_REFERENCE}""",
    HOW_MUCH,
)
_SOUND_HANDOFFS = """Each task goes to an agent that is fit for it, with all that it needs. What comes back is used, \
and not distorted. What the user said earlier is remembered, and not asked for again. No work goes round in circles."""


@asking(_INTERACTIONS, layer="reasoning", pass_at=0.75)
def interactions(
    session: Session, case: Case | None, rubric: Filled | dict[Filled, Filled] = _SOUND_HANDOFFS
) -> Answer | Parts:
    """Hand-offs between agents are sound, and context is kept across turns. `rubric` may be one for each agent.

    With a mapping from agents' names to rubrics, each agent gets a row of its own, whose `seq` is its place there.
    """
    expected = case.expected_interactions if case else None
    if len(session.turns) == 1 and not session.turns[0].sub_agents and not expected:
        return not_applicable("There is one turn, and one agent.")
    reference = note("reference", expected)
    if isinstance(rubric, str):
        return _INTERACTIONS(session, session, note("rubric", rubric) + reference)
    ran = {run.name for turn in session.turns for run in turn.agents}
    parts = Parts()
    for place, (agent, own) in enumerate(rubric.items()):
        notes = note("agent", agent) + note("rubric", own) + reference
        asked = _INTERACTIONS(session, session, notes, about=f"[{agent}]")
        parts[place] = asked if agent in ran else not_applicable(f"No agent named '{agent}' ran.")
    return parts or not_applicable("The rubric names no agent.")
