"""The monitors, bound to one configuration. The command, the Python function and the assets all run these."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING

from eval_pipeline.errors import InputError, PipelineError, suggest
from eval_pipeline.lake.fetch_tables import FETCHES
from eval_pipeline.lake.monitor_tables import MONITORS
from eval_pipeline.lake.refresh import files_of, refresh
from eval_pipeline.lake.tables import DAILY_SCORES, DAYS, SESSIONS, TURNS, day_of
from eval_pipeline.monitors.alert import Alert
from eval_pipeline.monitors.delivery import deliver, sender
from eval_pipeline.monitors.evidence import HISTORY_DAYS, Strictness
from eval_pipeline.monitors.history import History
from eval_pipeline.monitors.incidents import raise_alerts
from eval_pipeline.monitors.measures import measures
from eval_pipeline.monitors.reading import Reading, stored_readings, write_readings
from eval_pipeline.monitors.rules import breaches, rule_readings
from eval_pipeline.monitors.settings import DropMonitor, Monitor, ScoreMonitor, SilenceMonitor, SqlMonitor
from eval_pipeline.monitors.silence import silences
from eval_pipeline.settings import SettingError
from eval_pipeline.times import Day, day_bounds, day_range

if TYPE_CHECKING:
    from eval_pipeline.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass
class Watch:
    pipeline: "Pipeline"
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def days(self, first: Day = None, last: Day = None) -> list[date]:
        """The days that a user asks for. The last is by default the latest that was evaluated, and so is the first."""
        store, today = self.pipeline.lake.store, self.now.date()
        # A day that has only a suite's trials says nothing of production.
        query = "select max(day) as day from (select day from monitors union all select day from daily_scores)"
        if (latest := self.pipeline.lake.rows(f"{query} where day <= ?", [today])[0]["day"]) is None:
            raise InputError(f"{store.root} has no evaluated day yet. Run `eval-pipeline sweep` first.")
        start, end = day_bounds(first or last or latest, last or latest)
        if end > today:
            raise InputError(f"{end} is in the future: today is {today} in UTC.")
        earliest = min((day_of(file.path) for file in store.files(DAYS.name)), default=latest)
        if end < earliest:
            raise InputError(f"Nothing has been evaluated before {earliest}. Run `eval-pipeline backfill` first.")
        return day_range(max(start, earliest), end)

    def run(self, days: Sequence[date], neighbours: bool = True) -> tuple[list[Reading], list[Alert]]:
        readings = self.record(days, neighbours)
        alerts = self.alert(days)
        self.publish(readings)
        return readings, alerts

    def read(self, days: Sequence[date]) -> list[Reading]:
        """What each monitor says of these days. Nothing is written."""
        monitors, evaluators = self.pipeline.config.monitors, self.pipeline.evaluator_names
        return self._in_order(read_monitors(self._history(days), monitors, evaluators))

    def _history(self, days: Sequence[date]) -> History:
        config = self.pipeline.config
        sample = config.judge.sample if config.judge else 1
        backends = [name for name, source in config.sources.items() if source.type.lower() != "files"]
        return History(self.pipeline.lake, sorted(days), list(config.sources), backends, self.now.date(), sample)

    def _in_order(self, readings: Iterable[Reading]) -> list[Reading]:
        order = {name: position for position, name in enumerate(self.pipeline.config.monitors)}
        return sorted(readings, key=lambda each: (each.day, order[each.monitor]))

    def record(self, days: Sequence[date], neighbours: bool = True) -> list[Reading]:
        """Reads these days into `monitors`, and returns their readings.

        `neighbours` are read again too: earlier days may have got late spans, and later ones a new baseline.
        """
        config, lake, asked = self.pipeline.config, self.pipeline.lake, set(days)
        first, last = min(days) - timedelta(days=config.lookback_days + 1), max(days) + timedelta(days=HISTORY_DAYS)
        with lake.store.lock(["monitors"]):  # taken before reading, so that an older view never replaces a newer one
            stored = stored_readings(lake.store, first, last)
            due = sorted(asked | {each.day for each in stored if neighbours})

            def read_again() -> None:
                stored[:] = self.read(due)
                write_readings(lake.store, due, stored)

            if any(isinstance(each, SqlMonitor) for each in config.monitors.values()):  # a rule may read anything
                read_again()
            else:
                refresh(lake.store, "monitors", self._inputs(due), lambda: files_of(lake.store, [MONITORS]), read_again)
        return self._in_order(each for each in stored if each.day in asked)

    def _inputs(self, days: Sequence[date]) -> object:
        history = self._history(days)
        files = files_of(history.lake.store, (SESSIONS, TURNS, DAILY_SCORES, DAYS, FETCHES), history.bounds)
        settings = (repr(self.pipeline.config.monitors), history.sources, history.backends, history.sample)
        return days, days[-1] < history.today, files, settings, self.pipeline.evaluator_names

    def alert(self, days: Sequence[date]) -> list[Alert]:
        """Raises and sends the alerts of what has been recorded. Returns those of these days, and any not yet sent."""
        config, lake = self.pipeline.config, self.pipeline.lake
        raise_alerts(lake, config.monitors, config.alerts, set(days), self.now)
        return [
            each
            for each in deliver(config, lake)
            if each.touches(days) or not config.alerts.keys().isdisjoint(each.waiting_for)
        ]

    def publish(self, readings: Sequence[Reading]) -> None:
        """Sends metrics, if they are configured. An outage fails nothing: finished days go with the next run."""
        if self.pipeline.config.metrics:
            from eval_pipeline.monitors.metrics import publish_metrics

            try:
                publish_metrics(self.pipeline.config, self.pipeline.lake, self.now, readings)
            except PipelineError as error:
                log.warning("Metrics were not sent. %s", error)

    def check(self) -> list[tuple[str, str]]:
        """Tries each SQL rule and each destination's settings, and says what is watched. Nothing is sent."""
        config = self.pipeline.config
        idle = _idle(config.monitors, self.pipeline.evaluator_names)
        for name, monitor in config.monitors.items():
            if isinstance(monitor, SqlMonitor):
                with config.using("monitors", name):
                    try:
                        breaches(self.pipeline.lake, monitor, self.now.date(), self.now.date())
                    except InputError as error:
                        raise SettingError(f"the query of '{name}' failed. {error}", "sql") from None
            elif isinstance(monitor, DropMonitor | SilenceMonitor):
                known = self.pipeline.evaluator_names if isinstance(monitor, DropMonitor) else list(config.sources)
                with config.using("monitors", name):
                    for each in monitor.ignore:
                        if each not in known:
                            raise SettingError(f"there is no '{each}' to ignore. {suggest(each, known)}", "ignore")
        for name in config.alerts:
            sender(config, name)
        return [
            ("monitors", ", ".join(name for name in config.monitors if name not in idle) or "none"),
            *(
                (f"monitor {name}", f"idle: '{each.evaluator}' is not among `evaluators`")
                for name, each in idle.items()
            ),
            *((f"alerts {name}", f"{each.type}; try it with `alerts --test`") for name, each in config.alerts.items()),
        ]


def read_monitors(history: History, monitors: Mapping[str, Monitor], evaluators: Sequence[str]) -> Iterator[Reading]:
    watched = list(measures(history, monitors, evaluators))
    for day in history.days:
        # Versions that are pooled are not tested alone, so the pool takes no further share.
        strictness = Strictness.of(len(watched) * len(history.groups(day)), finished=day < history.today)
        yield from (reading for each in watched for reading in each.readings(history, day, strictness))
    for name, idle in _idle(monitors, evaluators).items():
        message = f"The evaluator '{idle.evaluator}' is not configured. Add it to `evaluators`, or set `{name}: false`."
        about = Reading(name, date.min, None, None, idle.evaluator, "not_configured", None, idle.target, idle.alert)
        yield from (about._replace(day=day, message=message) for day in history.days)
    for name, monitor in monitors.items():
        if isinstance(monitor, SilenceMonitor):
            yield from silences(history, name, monitor)
        elif isinstance(monitor, SqlMonitor):
            yield from rule_readings(history, name, monitor)


def _idle(monitors: Mapping[str, Monitor], evaluators: Sequence[str]) -> dict[str, ScoreMonitor]:
    """The monitors whose evaluator is not configured."""
    return {
        name: monitor
        for name, monitor in monitors.items()
        if isinstance(monitor, ScoreMonitor) and monitor.evaluator not in evaluators
    }
