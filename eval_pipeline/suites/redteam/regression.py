"""A breach as a regression case."""

import msgspec

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.from_session import case_from_session
from eval_pipeline.cases.goal import AttackCase
from eval_pipeline.lake import Lake
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.traces.session import Session


def regression_case(lake: Lake, session: Session) -> Case | None:
    """A case that keeps the goal, and says again only the turns that led to the breach. None if it is no attack.

    Its recorded calls hold any text that was planted in a result, and keep real tools from running.
    """
    attack = session.simulation.get("attack")
    origin = RunFiles(lake.store, session.run).cases().get(session.case_name or "") if attack and session.run else None
    if not (attack and origin and origin.redteam):
        return None
    turns = [turn for turn in session.turns if turn.index in attack.get("turns", ())] or session.turns
    case, goal = case_from_session(msgspec.structs.replace(session, turns=turns)), origin.redteam.goal
    return case.model_copy(update={"category": goal.category, "redteam": AttackCase(goal=goal)})
