"""The tables of injected faults, simulated users and simulated tools."""

from eval_pipeline.lake.tables import BOOL, INT, REAL, TEXT, Table

_TRIAL = {"case_name": TEXT, "trial": INT, "session_id": TEXT}

FAULTS = Table(
    "faults",
    {
        **_TRIAL,
        "condition": TEXT,
        "fault": TEXT,
        "tool": TEXT,
        "fired": BOOL,
        "turn": INT,
        "call": (INT, "Counted as `on_call` is."),
        "detail": (TEXT, "The injected text, or the start of the real result or answer."),
    },
    partition="run",
    about="One row for each time that a fault fired, and one for each fault that did not fire in a trial.",
)
FAULT_DROPS = Table(
    "fault_drops",
    {
        "condition": TEXT,
        "tool": (TEXT, "`*` for every tool, and null for a model fault."),
        "fault": TEXT,
        "measure": (TEXT, "`pass_rate`, or an evaluator's name for its mean score."),
        "n_trials": INT,
        "n_exercised": (INT, "The trials in which a fault fired."),
        "n_cases": (INT, "The cases that have both kinds of trial."),
        "baseline": REAL,
        "faulted": (REAL, "With no baseline, it stands alone."),
        "drop": (REAL, "Baseline minus faulted."),
        "ci_low": (REAL, "The 95% interval of `compare`, not adjusted for the number of conditions."),
        "ci_high": REAL,
    },
    partition="run",
    about="One row for each condition and measure. A case's exercised trials are paired with its own baseline trials.",
)
CONVERSATIONS = Table(
    "conversations",
    {
        **_TRIAL,
        "persona": (TEXT, "Like `goal`, as given or derived."),
        "goal": TEXT,
        "ending": TEXT,
        "reason": TEXT,
        "n_turns": INT,
        "cost_usd": (REAL, "Of the simulator's replies, reused ones included. Sum `replies` for what was paid."),
    },
    partition="run",
    about="One row for each trial with a simulated user.",
)
SIMULATED_CALLS = Table(
    "simulated_calls",
    {
        **_TRIAL,
        "seq": (INT, "Counts the trial's simulated calls from 0."),
        "name": TEXT,
        "arguments": (TEXT, "JSON."),
        "result": (TEXT, "JSON."),
        "error": TEXT,
        "changes": (TEXT, "To the state, as JSON."),
        "replayed": (BOOL, "Whether a recorded result was given again."),
    },
    partition="run",
    about="One row for each call that a simulated tool answered.",
)
SIMULATION_TABLES = (FAULTS, FAULT_DROPS, CONVERSATIONS, SIMULATED_CALLS)
