"""The tables of what was paid for."""

from eval_pipeline.lake.tables import INT, REAL, TEXT, TIME, Columns, Table

_ORDER: Columns = {
    "key": (TEXT, "The hash by which it is found again."),
    "time": TIME,
    "session_id": (TEXT, "The first that asked."),
    "run": TEXT,
}
_USAGE: Columns = {
    "input_tokens": (INT, "With what was read from and written to the provider's cache."),
    "cached_input_tokens": INT,
    "cache_write_tokens": INT,
    "output_tokens": INT,
    "cost_usd": REAL,
}

VERDICTS = Table(
    "verdicts",
    {
        **_ORDER,
        "evaluator": TEXT,
        "judge_model": TEXT,
        "label": (TEXT, "Null if the reply was unreadable."),
        "reason": TEXT,
        **_USAGE,
        "shortened_to": (INT, "The bytes that the question was made to fit in, if it was too long."),
        "batch": (TEXT, "The provider's id of its batch."),
    },
    about="One row for each reply of a judge, on the day it was paid for.",
)
REPLIES = Table(
    "replies",
    {**_ORDER, "purpose": TEXT, "model": TEXT, "reply": (TEXT, "Null if it was unreadable."), "error": TEXT, **_USAGE},
    about="One row for each reply of a model that does not judge, such as a simulator, on the day it was paid for.",
)

MODEL_TABLES = (VERDICTS, REPLIES)
