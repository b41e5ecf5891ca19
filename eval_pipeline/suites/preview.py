"""What a run would do and cost. Nothing is run, and nothing is written."""

from typing import TYPE_CHECKING, Any

from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.models import total
from eval_pipeline.stages.estimate import Estimator
from eval_pipeline.stages.open_questions import open_sessions
from eval_pipeline.suites.trial_rows import days_of

if TYPE_CHECKING:
    from eval_pipeline.suites.run import Run

# What one trial took, in the suite's latest run that has any.
_LAST_TIME = """
with own as (from trials where suite = $suite and status = 'scored'),
     latest as (from own where run = (select arg_max(run, start_time) from runs where run in (select run from own))),
     judged as (from scores semi join latest using (session_id) where judge_model is not null)
select avg(input_tokens + output_tokens) as tokens, avg(cost_usd) as cost_usd,
       (select count(*) from judged) / nullif(count(*), 0) as judge_calls,
       (select sum(cost_usd) from judged) / nullif(count(*), 0) as judge_cost_usd
from latest
"""


def preview(run: "Run") -> dict[str, Any]:
    """An amount that there is no way to estimate is None."""
    scorer, rows = run.check(), run.files.read(TRIALS)
    todo = [] if run.rescore else run.missing(rows)
    current = {row["case_digest"] for row in rows} if run.rescore else {case.digest for case in run.cases}
    kept = [row for row in rows if row["session_id"] and row["case_digest"] in current]
    each = run.lake.rows(_LAST_TIME, {"suite": run.suite_name})[0]
    n_judges = sum(bool(evaluator.scale) for evaluator in scorer.evaluators)

    def for_new(name: str) -> float | None:
        return 0 if not todo else None if each[name] is None else each[name] * len(todo)

    estimator = Estimator(scorer)
    estimator.add(open_sessions(run.lake.store, days_of(kept), scorer, {row["session_id"] for row in kept}))
    unjudged = estimator.result().rows
    judge_costs = [for_new("judge_cost_usd"), *(row["cost_usd"] for row in unjudged)] if n_judges else []
    new_calls = max(round(for_new("judge_calls") or 0), n_judges * len(todo)) if n_judges else 0
    cases = [case for case, _ in todo]
    others = [usage for extension in run.suite.extensions for usage in extension.likely_calls(cases)]
    simulated = {"simulator_calls": len(others), "simulator_cost_usd": total(others).cost_usd} if others else {}
    user = run.suite.settings.simulated_user
    return {
        "run": run.name,
        "trials": len(todo),
        "already_done": len(kept),
        "agent_calls": sum(max(len(case.messages), user.max_turns if user else 0) for case in cases),
        "tokens": None if (tokens := for_new("tokens")) is None else round(tokens),
        "cost_usd": for_new("cost_usd"),
        "judge_calls": new_calls + sum(row["calls"] for row in unjudged),
        "judge_cost_usd": None if None in judge_costs else sum(filter(None, judge_costs)),
    } | simulated
