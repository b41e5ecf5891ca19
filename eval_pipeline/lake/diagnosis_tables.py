"""The tables of diagnosis. `clusters` is a view, so that a session that is forgotten or expires leaves its counts."""

from eval_pipeline.lake.tables import BOOL, DATE, INT, TEXT, Table
from eval_pipeline.lake.views import View

DIAGNOSES = Table(
    "diagnoses",
    {
        "source": TEXT,
        "session_id": TEXT,
        "run": TEXT,
        "case_name": TEXT,
        "trial": INT,
        "agent_version": TEXT,
        "method": (TEXT, "`code` or `model`."),
        "status": (TEXT, "`found`, `clear`, `not_applicable`, `error` or `skipped`. The last two are tried again."),
        "model": TEXT,
        "turn": INT,
        "seq": INT,
        "trace_id": TEXT,
        "span_id": (TEXT, "A tool call's span, or else the agent's."),
        "category": TEXT,
        "confidence": TEXT,
        "evidence": (TEXT, "What shows it, or why there is no finding."),
        "tool": (TEXT, "The tool that was called."),
        "expected_tool": (TEXT, "The one that should have been."),
        "evaluator": (TEXT, "The one that failed."),
        "role": (TEXT, "`root`, `consequence` (of the root, says the model) or `other`."),
        "cause": (TEXT, "A model's: why it happened."),
        "consequences": (TEXT, "Of the root."),
        "impact": (TEXT, "A model's: `none`, `worse_answer`, `detour`, `bad_state` or `task_ended`."),
        "noticed": (TEXT, "A model's: `at_once`, `later`, `at_the_end` or `never`."),
        "outcome": (TEXT, "A model's: `done`, `partly_done` or `not_done`."),
        "fix": (TEXT, "Of the root."),
        "fix_type": (
            TEXT,
            "A model's: `system_prompt`, `tool_description`, `tool_code`, `agent_code`, `data` or `infrastructure`.",
        ),
        "expectation": (TEXT, "A model's: what a sound agent does."),
        "inputs_digest": (TEXT, "Like the next, it tells what is stale."),
        "diagnosis_version": TEXT,
    },
    about="One row a finding. A session with none has one row, which gives the status.",
)
CLUSTER_SESSIONS = Table(
    "cluster_sessions",
    {
        "cluster_id": (TEXT, "It stays while the root and the wording in the name do."),
        "rank": (INT, "1 is the largest cluster."),
        "name": TEXT,
        "category": TEXT,
        "tool": TEXT,
        "expected_tool": TEXT,
        "fix": (TEXT, "A model's, if one saw any of the sessions."),
        "seen_before": (BOOL, "Whether production had a root of this category and tool before these days."),
        "session_id": TEXT,
        "day": DATE,
        "agent_version": TEXT,
        "evidence": TEXT,
        "place": (INT, "0 is the most typical session."),
    },
    partition="scope",
    about="One row for each clustered session. Each clustering replaces its scope: `production` for the latest "
    "days, `days` for those that you last chose, or `run-RUN`.",
)
DIAGNOSIS_TABLES = (DIAGNOSES, CLUSTER_SESSIONS)
PRODUCTION, CHOSEN_DAYS = "production", "days"


def scope_of(run: str | None, chosen_days: bool = False) -> str:
    """A look at some days is kept apart, or it would replace what the viewer and the report show."""
    return f"run-{run}" if run is not None else CHOSEN_DAYS if chosen_days else PRODUCTION


def summarise_clusters(members: str) -> str:
    """A query for one row a cluster, from rows like those of `cluster_sessions`."""
    return f"""
    select scope, rank, cluster_id, name, count(*) as size,
           size / sum(size) over (partition by scope) as share,
           min(day) as first_day, max(day) as last_day, seen_before,
           coalesce(list_sort(list(distinct agent_version) filter (agent_version is not null)), []) as agent_versions,
           category, tool, expected_tool, fix, arg_min(session_id, place, 3) as examples
    from {members} group by scope, rank, cluster_id, name, seen_before, category, tool, expected_tool, fix
    order by scope, rank"""


CLUSTERS = View("clusters", summarise_clusters(CLUSTER_SESSIONS.name), "One row a cluster, with three examples.")
