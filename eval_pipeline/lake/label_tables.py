"""The tables of people's labels, and of how the judges compare with them."""

from eval_pipeline.lake.tables import BOOL, DATE, INT, REAL, TEXT, TIME, Table

LABELS = Table(
    "labels",
    {
        "id": TEXT,
        "kind": (TEXT, "`annotation`, which alone checks a judge; `review`, if the verdict was seen; or `feedback`."),
        "session_id": TEXT,
        "trace_id": TEXT,
        "span_id": TEXT,
        "turn": INT,
        "seq": INT,
        "name": (TEXT, "The evaluator that it checks, or what else was asked."),
        "passed": (BOOL, "The verdict, if it has one."),
        "score": (REAL, "The number as given; 1 or 0 for a verdict."),
        "label": (TEXT, "The word as given."),
        "annotator": TEXT,
        "comment": TEXT,
        "time": TIME,
    },
    partition="source",
    about="One row for each label that a person gave. The source of all imported files is `files`.",
)
LABEL_SAMPLES = Table(
    "label_samples",
    {
        "evaluator": TEXT,
        "first_day": (DATE, "With `last_day`, the days that were drawn from."),
        "last_day": DATE,
        "position": (INT, "Its place in the draw."),
        "session_id": TEXT,
        "turn": INT,
        "seq": INT,
    },
    about="One row for each thing that was drawn for labelling, on the day of the draw.",
)
CALIBRATIONS = Table(
    "calibrations",
    {
        "evaluator": TEXT,
        "evaluator_version": TEXT,
        "judge_model": TEXT,
        "n": (INT, "Verdicts with a label."),
        "agreement": REAL,
        "kappa": (REAL, "Cohen's."),
        "kappa_low": REAL,
        "kappa_high": REAL,
        "n_false_passes": (INT, "What the judge passed and people failed."),
        "n_false_fails": (INT, "The reverse."),
        "n_judged": (INT, "The verdicts that the corrected rate is for."),
        "n_correcting": (INT, "The labels that corrected it."),
        "judge_pass_rate": REAL,
        "corrected_pass_rate": REAL,
        "ci_low": (REAL, "A 95% interval for the corrected rate."),
        "ci_high": REAL,
    },
    about="One row for each judge and version, on each day that a plain `calibrate` or the asset ran. It keeps the "
    "figures of versions that `scores` no longer has.",
)
LABEL_TABLES = (LABELS, LABEL_SAMPLES, CALIBRATIONS)
