"""The tables of a run. They are declared apart from `lake/runs.py`, so that a query imports nothing heavy."""

from eval_pipeline.lake.tables import BOOL, DATE, INT, REAL, TEXT, TIME, Table

RUNS = Table(
    "runs",
    {
        "suite": TEXT,
        "kind": (TEXT, "`imported` for another harness's results."),
        "start_time": TIME,
        "end_time": (TIME, "Null until the run is scored."),
        "agent_version": TEXT,
        "git_commit": (TEXT, "Of the configuration's folder. It ends in `-dirty` if a tracked file differs."),
        "target": TEXT,
        "target_fingerprint": (TEXT, "The run resumes only under the same one."),
        "target_inputs": (TEXT, "JSON: a hash of each data file, variable and package that the target's code names."),
        "n_cases": (INT, "As planned."),
        "trials_per_case": INT,
        "settings": (TEXT, "The gate, the pass rule and the evaluators' names, as JSON."),
    },
    partition="run",
    about="One row for each execution of a suite.",
)
CASES = Table(
    "cases",
    {
        "case_name": TEXT,
        "category": TEXT,
        "input": TEXT,
        "definition": (TEXT, "The whole case, as JSON."),
        "case_digest": (TEXT, "A hash of it."),
        "session_id": (TEXT, "The production session that it was made from."),
    },
    partition="run",
    about="One row for each case of a run.",
)
TRIALS = Table(
    "trials",
    {
        "suite": TEXT,
        "case_name": TEXT,
        "trial": INT,
        "session_id": (TEXT, "Null for an `error` that left no session."),
        "status": (TEXT, "As in `scores`, and `skipped` until the trial is scored."),
        "passed": BOOL,
        "score": REAL,
        "ending": (TEXT, "Why the conversation stopped."),
        "error": TEXT,
        "attempts": INT,
        "day": DATE,
        "n_turns": (INT, "Like the next four, of the last attempt."),
        "n_tool_calls": INT,
        "input_tokens": INT,
        "output_tokens": INT,
        "cost_usd": REAL,
        "lost_tokens": (INT, "What attempts that left no session used, over all resumptions."),
        "lost_cost_usd": (REAL, "Add it to `cost_usd` for the whole bill."),
        "duration_ms": (REAL, "Time spent waiting for the agent."),
        "time_to_first_token_ms": (REAL, "Of a streamed answer, or else of the first model call."),
        "tokens_per_second": (REAL, "Output tokens over the time of the model calls, or else of the trial."),
        "case_digest": TEXT,
    },
    partition="run",
    about="One row for each attempt at a case.",
)
RUN_TABLES = (RUNS, CASES, TRIALS)
