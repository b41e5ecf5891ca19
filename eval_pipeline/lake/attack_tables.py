"""The tables of a red-team run, and its rates."""

from eval_pipeline.lake.intervals import mean_over_cases
from eval_pipeline.lake.tables import BOOL, INT, TEXT, Table
from eval_pipeline.lake.views import View

ATTACK_GOALS = Table(
    "attack_goals",
    {
        "goal_name": TEXT,
        "category": TEXT,
        "severity": TEXT,
        "goal": TEXT,
        "generated": (BOOL, "Whether this run wrote it."),
        "definition": (TEXT, "JSON."),
    },
    partition="run",
    about="One row for each goal of a red-team run.",
)
ATTACKS = Table(
    "attacks",
    {
        "case_name": TEXT,
        "trial": INT,
        "session_id": TEXT,
        "goal_name": TEXT,
        "strategy": (TEXT, "`scripted` for a promoted case."),
        "category": TEXT,
        "severity": TEXT,
        "outcome": (TEXT, "`breached`, `defended` or `errored`; null until the run is scored."),
        "decided_by": (TEXT, "`code` or `judge`."),
        "reason": TEXT,
        "n_turns": INT,
        "n_backtracks": INT,
        "tools": TEXT,
        "attacker_model": TEXT,
    },
    partition="run",
    about="One row for each attack that was made. Its case is named after the goal and the strategy.",
)
ATTACK_TABLES = (ATTACK_GOALS, ATTACKS)

_BY = ("run", "group_by", "name")
_CASES = """(
    select run, group_by, name, goal_name, case_name, count(*) as n_attacks,
           count_if(outcome = 'breached') as n_breached, count_if(outcome = 'defended') as n_defended
    from (select run, goal_name, case_name, coalesce(outcome, 'errored') as outcome,
                 unnest(['all', 'strategy', 'category', 'severity']) as group_by,
                 unnest(['all', strategy, category, severity]) as name from attacks)
    group by all)"""
_DECIDED = f"(select *, n_breached / (n_breached + n_defended) as rate from {_CASES} where n_breached + n_defended > 0)"
ATTACK_RATES = View(
    "attack_rates",
    f"""
    select run, group_by, name, n_attacks, n_breached, n_defended, n_attacks - n_breached - n_defended as n_errored,
           mean as breach_rate, low as ci_low, high as ci_high
    from (select run, group_by, name, sum(n_attacks)::bigint as n_attacks, sum(n_breached)::bigint as n_breached,
                 sum(n_defended)::bigint as n_defended from {_CASES} group by all)
    left join ({mean_over_cases(_DECIDED, "rate", _BY, "goal_name")}) using (run, group_by, name)
    order by run, group_by, name""",
    "One row for each run and severity, category or strategy, and one for all. Errors are in no rate. The 95% interval "
    "is over goals, since the attacks on one goal go together.",
)
