"""The keys under `monitors`, `alerts`, `metrics` and `live`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from eval_pipeline.analysis.gate_settings import Share
from eval_pipeline.errors import suggest
from eval_pipeline.settings import SettingError, Settings, Text, Url, matching, validate

# A monitor's name becomes a folder's name, on file systems that ignore letter case too, and an asset check's.
Name = Annotated[
    Text, matching(r"(?!delivered$)[a-z][a-z0-9_]{0,63}", "should be a name of small letters, digits and _")
]


class Monitor(Settings):
    """A default to change, or to switch off with `false`; or your own, with `evaluator`, `percentile` or `sql`."""


class Statistical(Monitor):
    min_sessions: PositiveInt = 20
    """The sessions that it needs in a week. For `silence`, those that must have been due."""


class ScoreMonitor(Statistical):
    evaluator: Text
    """The name of the evaluator to watch."""
    measure: Literal["pass_rate", "mean", "failure_rate"] = "pass_rate"
    """What to watch of its scores."""
    alert: Share
    """The share past which it alerts."""
    target: Share | None = None
    """The share that the agent should reach."""


class LatencyMonitor(Statistical):
    percentile: Annotated[float, Field(ge=1, lt=100)]
    """The percentile of turns' durations to watch."""
    alert_ms: PositiveFloat
    """The duration past which it alerts."""
    target_ms: PositiveFloat | None = None
    """The duration that the agent should keep to."""


class CostMonitor(Statistical):
    factor: Annotated[float, Field(gt=1)] = 2
    """It alerts when a session costs this many times its baseline."""


class DropMonitor(Statistical):
    min_drop: Annotated[Share, Field(gt=0)] = 0.05
    """It alerts when a mean is this far under its baseline."""
    ignore: list[Text] = []
    """Evaluators not to watch."""


class SilenceMonitor(Statistical):
    ignore: list[Text] = []
    """Sources not to watch."""


class SqlMonitor(Monitor):
    sql: Annotated[str, matching(r"(?s).*\w.*", "should be a query")]
    """A query that returns a row, with its `day`, for each thing that is wrong."""
    description: Text | None = None
    """What the alert says."""


_DEFAULTS: dict[str, tuple[type[Monitor], dict[str, Any]]] = {
    "task_completion": (ScoreMonitor, {"evaluator": "goal_success_rate", "target": 0.95, "alert": 0.8}),
    "tool_selection": (ScoreMonitor, {"evaluator": "tool_selection_accuracy", "target": 0.95, "alert": 0.9}),
    "helpfulness": (ScoreMonitor, {"evaluator": "helpfulness", "measure": "mean", "target": 0.83, "alert": 0.58}),
    "hallucination": (
        ScoreMonitor,
        {"evaluator": "faithfulness", "measure": "failure_rate", "target": 0.02, "alert": 0.05},
    ),
    "latency_p50": (LatencyMonitor, {"percentile": 50, "target_ms": 2000, "alert_ms": 5000}),
    "latency_p99": (LatencyMonitor, {"percentile": 99, "target_ms": 10_000, "alert_ms": 15_000}),
    "cost": (CostMonitor, {}),
    "drop": (DropMonitor, {}),
    "silence": (SilenceMonitor, {}),
}
_KIND_BY_KEY: dict[str, type[Monitor]] = {"sql": SqlMonitor, "evaluator": ScoreMonitor, "percentile": LatencyMonitor}


def _monitor(name: str, entry: Any) -> Monitor | None:
    kind, defaults = _DEFAULTS.get(name, (None, {}))
    if entry is False or (isinstance(entry, str) and entry.lower() in ("off", "no", "false")):
        return None
    given = {} if entry is True or entry is None else entry
    if not isinstance(given, dict):
        raise SettingError(f"'{name}' should be a mapping of its keys, or false to switch it off.")
    if (kind := kind or next((_KIND_BY_KEY[key] for key in _KIND_BY_KEY if key in given), None)) is None:
        raise SettingError(
            f"unknown monitor '{name}'. {suggest(name, _DEFAULTS)} "
            "A monitor of your own needs `evaluator`, `percentile` or `sql`."
        )
    monitor = validate(kind, defaults | given)
    if isinstance(monitor, ScoreMonitor):
        return _in_order(monitor, "target", "alert", given, rising=monitor.measure == "failure_rate")
    return _in_order(monitor, "target_ms", "alert_ms", given, rising=True) if kind is LatencyMonitor else monitor


def _in_order(monitor: Monitor, target: str, alert: str, given: dict[str, Any], rising: bool) -> Monitor:
    """A target is never worse than its alert level. A default one gives way to the level that was typed."""
    aim, level = getattr(monitor, target), getattr(monitor, alert)
    if aim is None or (aim <= level if rising else aim >= level):
        return monitor
    if target in given:
        raise SettingError(f"'{target}' should be at {'most' if rising else 'least'} '{alert}', {level:g}.", target)
    return monitor.model_copy(update={target: None})


def _each_monitor(entries: dict[str, Any]) -> dict[str, Monitor]:
    monitors = {}
    for name, entry in (dict.fromkeys(_DEFAULTS) | entries).items():
        try:
            if monitor := _monitor(name, entry):
                monitors[name] = monitor
        except SettingError as error:
            raise error.under("monitors", name) from None
    return monitors


# After validation: every monitor that is on, the defaults included.
Monitors = Annotated[dict[Name, Any], AfterValidator(_each_monitor), Field(validate_default=True)]


class Destination(Settings):
    type: str
    """`webhook`, `slack` or `sns`."""
    max_age_days: Annotated[int, Field(ge=0, le=36_500)] = 2
    """It gets no alert of an older day, so a backfill pages nobody."""
    reasons: bool = True
    """Whether examples come with the evaluator's reason, which can quote what a user said."""


class WebhookSettings(Destination):
    type: Literal["webhook", "slack"]
    url: Url = Field(repr=False)
    """Where to post. It never reaches the lake or a log."""
    headers: dict[Annotated[str, matching(r"[A-Za-z0-9_-]+", "should be a header's name")], Text] = Field(
        {}, repr=False
    )
    """Headers to send with each alert."""
    verify: bool | str = True
    """Whether to check the server's certificate, or the file of an authority to check it by."""
    timeout: PositiveFloat = 10
    """Seconds to wait for an answer."""


class SnsSettings(Destination):
    topic: Annotated[
        str,
        matching(
            r"arn:[\w-]+:sns:[\w-]+:\d+:[\w.-]+|.*\$\{.+",
            "should be a topic's ARN, such as arn:aws:sns:us-east-1:123456789012:alerts",
        ),
    ]
    """The topic's ARN. It may be a FIFO topic."""


_DESTINATIONS: dict[str, type[Destination]] = {"webhook": WebhookSettings, "slack": WebhookSettings, "sns": SnsSettings}


def _destination(entry: Any) -> Destination:
    if not isinstance(entry, dict):
        raise SettingError('a destination should be a mapping, such as {type: slack, url: "${SLACK_WEBHOOK}"}.')
    if not isinstance(kind := entry.get("type"), str):
        raise SettingError(f"'type' is required: {', '.join(_DESTINATIONS)}.", "type")
    if kind.lower() not in _DESTINATIONS:
        raise SettingError(f"unknown type of destination. {suggest(kind, _DESTINATIONS)}", "type")
    return validate(_DESTINATIONS[kind.lower()], entry | {"type": kind.lower()})


def _each_destination(entries: dict[str, Any]) -> dict[str, Destination]:
    if isinstance(entries.get("type"), str):
        raise SettingError("give the destination a name, as in `alerts: {team: {type: slack, url: ...}}`.", "alerts")
    destinations = {}
    for name, entry in entries.items():
        try:
            destinations[name] = _destination(entry)
        except SettingError as error:
            raise error.under("alerts", name) from None
    return destinations


# By name, which is what the lake remembers: a webhook's address is a secret, and may be changed.
Destinations = Annotated[dict[Text, Any], AfterValidator(_each_destination)]


class MetricsSettings(Settings):
    namespace: Annotated[
        str, matching(r"(?!AWS/)\w[\w./#: -]{0,254}", "should be a CloudWatch namespace that does not start with AWS/")
    ]
    """The CloudWatch namespace for the readings."""
    region: Text | None = None
    """The AWS region, in place of the environment's."""


class LiveSettings(Settings):
    every_minutes: Annotated[float, Field(ge=0.5, le=1440)] = 5
    """How often the sensor looks at today."""
    sample: Share = 0.05
    """The share of sessions that judges see, and never more than `judge.sample`."""
    idle_minutes: Annotated[float, Field(ge=0, le=1440)] = 10
    """A session has finished after this long in silence, or after an hour if a turn never ended."""


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


Live = Annotated[LiveSettings | None, BeforeValidator(_switch)]
