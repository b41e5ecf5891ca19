"""The evaluators of skills: instructions that an agent loads by a tool call when it needs them."""

from eval_pipeline.evaluators.base import evaluator
from eval_pipeline.evaluators.expectations import note
from eval_pipeline.evaluators.judge import NO_YES, Criterion, asking
from eval_pipeline.evaluators.output_checks import Filled
from eval_pipeline.evaluators.score import Answer, Parts, Score, not_applicable, unknown
from eval_pipeline.evaluators.standard_judges import HOW_MUCH
from eval_pipeline.evaluators.tool_checks import if_all_calls_show
from eval_pipeline.traces.session import Session, ToolCall

_NO_SKILL = "No skill was loaded."


@evaluator(layer="tool_use", version=1)
def skill_invoked(session: Session, skill: Filled) -> Score:
    """`skill` was loaded, and the load succeeded."""
    loads = [call for call in session.skill_loads if call.skill == skill]
    succeeded = [call for call in loads if call.error is None]
    if any(call.outcome_known or call.result is not None for call in succeeded):
        return Score(True, f"{skill} was loaded.")
    if succeeded:
        return unknown(f"{skill} was asked for, but the trace does not show what came of it.")
    reason = f"Loading {skill} failed: {str(loads[0].error)[:300]}" if loads else f"{skill} was not loaded."
    return if_all_calls_show(session, Score(False, reason))


_CHOICE = Criterion(
    "tool_call",
    """This call loads a skill. Going by the request and by the skills on offer, was it a good one to load? Say no if \
the request is not what it is for, or another plainly fits better. A request may need several.""",
    NO_YES,
)


@asking(_CHOICE, layer="tool_use", without_subject=_NO_SKILL)
def skill_selection_accuracy(call: ToolCall, session: Session) -> Answer | Parts:
    """The skill that was loaded fits the request."""
    return _CHOICE(call, session, note("skill", call.skill)) if call.skill else Parts()


_FOLLOWED = Criterion(
    "session",
    """The result of the call named above is a skill's instructions. Go through those of its steps that apply here, \
and say of each whether the agent then did it, half did it or skipped it. How much of the skill was followed? If it \
asks for nothing that applies here, say all.""",
    HOW_MUCH,
)


@asking(_FOLLOWED, level="tool_call", layer="reasoning", pass_at=0.75, without_subject=_NO_SKILL)
def skill_instruction_following(call: ToolCall, session: Session) -> Answer | Parts:
    """After loading a skill, the agent did what it says."""
    if not call.skill:
        return Parts()
    if call.error is not None or not call.result:
        return not_applicable(f"{call.skill} failed to load, or the trace does not hold its instructions.")
    return _FOLLOWED(session, session, note("skill", f"{call.skill}, call {call.seq}"), keep=frozenset({call.seq}))
