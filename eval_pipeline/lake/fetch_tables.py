"""The table of what was read from each source for each day."""

from eval_pipeline.lake.tables import INT, TEXT, TIME, Table

FETCHES = Table(
    "fetches",
    {
        "source": TEXT,
        "status": (TEXT, "`read`; `updated`, with only its newest spans; `failed`; or `refused`, as for a wrong key."),
        "time": (TIME, "When the reading began, or failed."),
        "version": (TEXT, "A hash of the settings that the day was read with."),
        "n_spans": (INT, "What the last successful reading delivered."),
        "n_rejects": INT,
        "error": TEXT,
    },
    about="One row for the latest reading of each day of each remote source. A source of files has one only while "
    "it fails.",
)
