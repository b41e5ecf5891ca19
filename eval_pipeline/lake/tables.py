"""Every table's columns, declared once. Types are DuckDB's, so that a query needs no other library."""

from collections.abc import Mapping
from datetime import date

# Raise this when a change would mislead code that reads the older layout. Adding a column or a table does not.
FORMAT_VERSION = 1

TEXT, INT, REAL, BOOL, TIME, DATE = "VARCHAR", "BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMPTZ", "DATE"
PARTITION_TYPES = {"day": DATE, "source": TEXT, "run": TEXT, "monitor": TEXT, "scope": TEXT}


# A column's type, alone or with a meaning for the reference.
Columns = Mapping[str, str | tuple[str, str]]


class Table:
    """A Hive-partitioned table. The partition column is in the folder's name, and not in the files."""

    def __init__(self, name: str, columns: Columns, partition: str = "day", about: str = "") -> None:
        self.name, self.partition, self.about = name, partition, about
        self.columns = {column: each if isinstance(each, str) else each[0] for column, each in columns.items()}
        self.meanings = {column: each[1] for column, each in columns.items() if not isinstance(each, str)}

    def folder(self, value: date | str) -> str:
        return f"{self.name}/{self.partition}={value}"

    def path(self, value: date | str) -> str:
        """The one file of a partition. Only `spans` and `verdicts` have more."""
        return f"{self.folder(value)}/data.parquet"


def day_of(path: str) -> date:
    """The day of a file in a table that is partitioned by day."""
    return date.fromisoformat(path.rsplit("/", 2)[1].removeprefix("day="))


SPANS = Table(
    "spans",
    {
        "source": TEXT,
        "trace_id": TEXT,
        "span_id": TEXT,
        "parent_span_id": TEXT,
        "name": TEXT,
        "start_time": TIME,
        "end_time": TIME,
        "status": (TEXT, "As the span gives it."),
        "status_message": TEXT,
        "scope": (TEXT, "The instrumentation that wrote it."),
        "resource": (TEXT, "A JSON object."),
        "attributes": (TEXT, "A JSON object: `attributes->>'gen_ai.tool.name'`."),
        "events": (TEXT, "A JSON array, as in OTLP."),
        "start_ns": (INT, "The start in nanoseconds."),
        "end_ns": (INT, "The end in nanoseconds."),
        "size": (INT, "The bytes of attributes and events."),
        "digest": (INT, "A hash, which tells copies from changes."),
    },
    about="One row a span, as fetched, on the day that it started.",
)
SESSIONS = Table(
    "sessions",
    {
        "source": TEXT,
        "session_id": TEXT,
        "run": TEXT,
        "start_time": TIME,
        "agent": (TEXT, "The outermost agent's name."),
        "agent_version": TEXT,
        "user_id": TEXT,
        "input": (TEXT, "The first user text."),
        "output": (TEXT, "The last turn's answer."),
        "n_turns": INT,
        "n_tool_calls": INT,
        "input_tokens": (INT, "Like the next two, null unless known for every model call."),
        "output_tokens": INT,
        "cost_usd": REAL,
        "duration_ms": (REAL, "From the start of the first turn to the end of the last, pauses included."),
        "complete": (BOOL, "False if a turn's root span is missing or has not ended, or a span was rejected."),
        "metadata": (TEXT, "A JSON object of the application's own attributes, such as service and environment."),
    },
    about="One row a conversation, on the day that it began.",
)
TURNS = Table(
    "turns",
    {
        "source": TEXT,
        "session_id": TEXT,
        "turn": INT,
        "trace_id": TEXT,
        "start_time": TIME,
        "input": TEXT,
        "output": TEXT,
        "error": (TEXT, "Null unless the turn failed."),
        "duration_ms": REAL,
        "input_tokens": INT,
        "output_tokens": INT,
        "cost_usd": REAL,
        "complete": (BOOL, "As in `sessions`."),
    },
    about="One row for each thing that the user said, with its answer.",
)
TOOL_CALLS = Table(
    "tool_calls",
    {
        "source": TEXT,
        "session_id": TEXT,
        "turn": INT,
        "seq": INT,
        "agent": (TEXT, "The agent or sub-agent that called it."),
        "name": TEXT,
        "arguments": (TEXT, "JSON."),
        "result": TEXT,
        "error": (TEXT, "Null on success."),
        "start_time": TIME,
        "duration_ms": REAL,
        "call_id": (TEXT, "The id that the model gave the call."),
        "span_id": TEXT,
    },
    about="One row for each execution of a tool.",
)
MODEL_CALLS = Table(
    "model_calls",
    {
        "source": TEXT,
        "session_id": TEXT,
        "turn": INT,
        "agent": TEXT,
        "model": TEXT,
        "input_tokens": (INT, "Cached ones included."),
        "cached_input_tokens": INT,
        "cache_write_tokens": INT,
        "output_tokens": INT,
        "cost_usd": (REAL, "As the trace states it, or else by `prices`."),
        "error": (TEXT, "Null on success."),
        "start_time": TIME,
        "duration_ms": REAL,
        "time_to_first_token_ms": REAL,
        "span_id": TEXT,
    },
    about="One row for each request by the agent to a model.",
)
TRANSCRIPTS = Table(
    "transcripts",
    {
        "session_id": TEXT,
        "session": (TEXT, "JSON."),
        "has_content": (BOOL, "False if content capture was off."),
        "unknown_traces": (INT, "Its traces in no known dialect."),
        "inputs_digest": (INT, "A hash of its spans and the mapping."),
        "session_digest": (INT, "A hash of the session."),
        "run": TEXT,
    },
    about="One row a session, whole, as evaluators read it.",
)
SCORES = Table(
    "scores",
    {
        "source": TEXT,
        "session_id": TEXT,
        "turn": INT,
        "seq": INT,
        "run": TEXT,
        "case_name": TEXT,
        "trial": INT,
        "agent_version": TEXT,
        "evaluator": TEXT,
        "evaluator_version": (TEXT, "Changes with its code, wording, settings or model."),
        "layer": (TEXT, "What it looks at, for gates by layer."),
        "status": (TEXT, "`scored`, `not_applicable`, `unknown`, `error` or `skipped`."),
        "score": (REAL, "From 0 to 1, and higher is better. Null unless `scored`."),
        "passed": (BOOL, "Null unless `scored`."),
        "label": (TEXT, "A judge's answer, from its scale."),
        "reason": TEXT,
        "judge_model": TEXT,
        "cost_usd": (REAL, "Like the tokens: of the verdict, even when reused, and of unreadable attempts."),
        "input_tokens": INT,
        "cached_input_tokens": INT,
        "output_tokens": INT,
        "case_version": (TEXT, "A hash of the case."),
        "flaw": (TEXT, "What a failed built-in check found, as JSON: `category`, `seq`, `turn`, `expected_tool`."),
    },
    about="One row for each evaluator and session, turn or tool call. Scoring replaces the rows of the evaluators "
    "that ran, and leaves the others until `prune`. When a session changes, all its rows go.",
)
DAILY_SCORES = Table(
    "daily_scores",
    {
        "source": TEXT,
        "agent_version": TEXT,
        "evaluator": TEXT,
        "evaluator_version": TEXT,
        "n": (INT, "Rows in all."),
        "n_scored": INT,
        "n_not_applicable": INT,
        "n_errors": INT,
        "coverage": (REAL, "Scored rows over applicable rows."),
        "mean": (REAL, "Over scored rows; null if there are none."),
        "pass_rate": (REAL, "Likewise."),
        "ci_low": (REAL, "A 95% Wilson interval for `mean`. For graded scores it errs on the wide side."),
        "ci_high": REAL,
        "n_sessions": (INT, "Sessions with a score."),
        "n_effective": (REAL, "Their effective number."),
        "variance": (REAL, "Of the sessions' means."),
    },
    about="One row for each day, source, agent version, evaluator and its version, of production only. The turns of"
    " a conversation rise and fall together, so the interval counts sessions (Kish's effective number), not "
    "rows.",
)
DAYS = Table(
    "days",
    {
        "n_sessions": INT,
        "n_scores": INT,
        "n_unknown": (INT, "Traces in no known dialect."),
        "n_without_content": (INT, "Sessions recorded with content capture off."),
        "complete": (BOOL, "False while a source has failed for the day."),
    },
    about="One row for each day that has been run, even if it had no traces.",
)
REJECTS = Table(
    "rejects",
    {
        "location": (TEXT, "The file and line, or the document."),
        "reason": TEXT,
        "part": (TEXT, "The file."),
        **dict.fromkeys(("trace_ids", "span_ids", "session_ids"), f"{TEXT}[]"),
    },
    partition="source",
    about="One row for each unreadable record. The ids that could be made out in it mark their sessions as incomplete.",
)

TABLES = (SPANS, SESSIONS, TURNS, TOOL_CALLS, MODEL_CALLS, TRANSCRIPTS, SCORES, DAILY_SCORES, DAYS, REJECTS)
