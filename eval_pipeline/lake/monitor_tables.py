"""The tables of monitors and their alerts. Both are small and read whole, so a file holds all of a monitor's days."""

from eval_pipeline.lake.tables import DATE, INT, REAL, TEXT, TIME, Table

MONITORS = Table(
    "monitors",
    {
        "day": DATE,
        "source": TEXT,
        "agent_version": TEXT,
        "evaluator": TEXT,
        "status": TEXT,
        "value": (REAL, "Of that day alone. A rule's is its greatest `value`, or else its number of rows."),
        "target": (REAL, "Like the next two, in the unit of `value`."),
        "alert_level": REAL,
        "baseline": REAL,
        "n_sessions": INT,
        "p_value": (REAL, "Of the strongest window, if the day is past the alert level."),
        "message": (TEXT, "Why it has this status."),
    },
    partition="monitor",
    about="One row for each monitor, day, source, agent version and, for `drop`, evaluator.",
)
ALERTS = Table(
    "alerts",
    {
        "alert_id": (TEXT, "It does not change."),
        "day": (DATE, "The first day that alerted."),
        "last_day": DATE,
        "status": (TEXT, "`open` or `ended`."),
        "source": (TEXT, "Like the next four, of the reading that raised it."),
        "agent_version": TEXT,
        "evaluator": TEXT,
        "value": REAL,
        "message": TEXT,
        "session_ids": (f"{TEXT}[]", "Up to five of that day's worst sessions."),
        "monitors": (f"{TEXT}[]", "Like the next two, all that belong to the incident."),
        "evaluators": f"{TEXT}[]",
        "agent_versions": f"{TEXT}[]",
        "spells": (f"{TEXT}[]", "How the pipeline knows the incident again."),
        "raised_at": TIME,
        "sent_to": (f"{TEXT}[]", "Destinations, by name."),
        "waiting_for": f"{TEXT}[]",
        "delivery_error": TEXT,
    },
    partition="monitor",
    about="One row an incident. One that was never to be sent is removed if late spans or new settings no longer "
    "show it.",
)
MONITOR_TABLES = (MONITORS, ALERTS)
