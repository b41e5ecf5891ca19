"""The monitors of scores, latency and cost: each turns a day's numbers into a Reading."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, cached_property, partial
from math import ceil
from typing import NamedTuple

from eval_pipeline.lake.query import Row
from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.monitors.evidence import (
    MIN_BASELINE_DAYS,
    WINDOWS,
    Drop,
    Finding,
    Level,
    Rise,
    Sample,
    Series,
    Standard,
    Standards,
    Strictness,
    between,
    pool,
    trailing,
    weigh,
)
from eval_pipeline.monitors.history import Group, History
from eval_pipeline.monitors.reading import POOLED, Reading
from eval_pipeline.monitors.settings import CostMonitor, DropMonitor, LatencyMonitor, Monitor, ScoreMonitor
from eval_pipeline.plain_text import plural


class Point(NamedTuple):
    """One day of one source and agent version."""

    sample: Sample | None
    value: float | None  # in the unit that users read
    coverage: float | None
    version: str = ""  # of the evaluator. Days that another version scored are another series


@dataclass
class Measure:
    """One number that a monitor watches."""

    monitor: str
    label: str
    points: Mapping[tuple[date, Group], Point]
    min_sessions: int
    held_to: Standard | Callable[[Series], Standard]  # fixed, or made from trailing days
    show: Callable[[float], str]
    evaluator: str | None = None
    target: float | None = None
    alert_level: float | None = None
    rising: bool = False  # a higher value is worse
    lacking: str | None = None  # what to set up, if sessions with no point mean that something is not
    together: Callable[[date, Sequence[Group]], float] | None = None  # several versions' value, if not their mean

    def readings(self, history: History, day: date, how: Strictness) -> Iterator[Reading]:
        groups = history.groups(day)
        for source, version in groups:
            point = self.points.get((day, group := (source or "", version)))
            yield self._read(
                history, day, source, version, how, point, self._series[group, point.version] if point else {}
            )
        for source in dict.fromkeys(source for source, _ in groups if source):
            if pooled := self._pooled(history, day, source):
                yield self._read(history, day, source, POOLED, how, *pooled)

    def _pooled(self, history: History, day: date, source: str) -> tuple[Point, Series] | None:
        """The versions with too few sessions this week, as one. Without it, frequent releases would hide everything."""
        end = day.toordinal() + 1

        def small(on: date) -> dict[Group, tuple[Point, Sample]]:
            return {
                group: (point, point.sample)
                for group in history.traffic.get(on, ())
                if group[0] == source and (point := self.points.get((on, group))) and point.sample
                if point.sample.n_sessions < self.min_sessions
                and pool(between(self._series[group, point.version], end - WINDOWS[-1], end).values()).n_sessions
                < self.min_sessions
            }

        if not (last := small(day)):
            return None
        scorer = max(last.values(), key=lambda each: each[1].n)[0].version
        series = {}
        for on in (day - timedelta(back) for back in reversed(range(WINDOWS[-1]))):
            if samples := [sample for point, sample in small(on).values() if point.version == scorer]:
                series[on.toordinal()] = pool(samples)
        if pool(series.values()).n_sessions < self.min_sessions:
            return None
        whole, groups = series[end - 1], [group for group, (point, _) in last.items() if point.version == scorer]
        parts = [last[group] for group in groups]
        value = round(sum((point.value or 0) * sample.n for point, sample in parts) / whole.n, 12)
        if self.together and len(groups) > 1:
            value = self.together(day, groups)
        coverage = whole.n / sum(sample.n / (point.coverage or 1) for point, sample in parts)
        return Point(whole, value, coverage, scorer), series

    def _read(
        self,
        history: History,
        day: date,
        source: str | None,
        version: str | None,
        how: Strictness,
        point: Point | None,
        series: Series,
    ) -> Reading:
        group, traffic, doubt = (source or "", version), history.traffic[day], history.gap(day, source)
        about = partial(
            Reading,
            self.monitor,
            day,
            source,
            version,
            self.evaluator,
            target=self.target,
            alert_level=self.alert_level,
        )
        if point and not doubt and point.coverage is not None and point.coverage < MIN_COVERAGE:
            doubt = f"Only {point.coverage:.1%} of what it applies to was measured."
        if not point or not point.sample or point.value is None:
            if doubt:
                return about("unknown", message=f"{self.label}: {doubt}")
            if point or group not in traffic:
                return about("too_few", n_sessions=0, message=f"{self.label}: no session that it applies to.")
            if self.lacking:
                return about("not_configured", message=self.lacking)
            if day == history.today or traffic[group]["n_sessions"] * history.sample < self.min_sessions:
                return about("too_few", n_sessions=0, message=f"{self.label}: no session has been scored.")
            advice = f"Run: eval-pipeline backfill --from {day} --to {day}"
            return about("unknown", message=f"{self.label}: the day has no scores. {advice}")

        finding = weigh(series, day.toordinal(), self._standards(group, point.version), self.min_sessions, how)
        status, baseline, level = finding.status, None, self.alert_level
        if finding.standard and finding.standard.baseline is not None:
            sign = -1 if self.rising else 1
            baseline, level = sign * finding.standard.baseline, sign * finding.standard.level
        if status == "ok" and self.target is not None and self._worse(point.value, self.target):
            status = "off_target"
        count = point.sample.n_sessions
        sentence = f"{self.label} is {self.show(point.value)} over {plural(count, 'session')}"
        sentence += self._verdict(status, finding, point.value, baseline, level)
        return about(
            "unknown" if doubt and status != "alert" else status,
            point.value,
            alert_level=level,
            baseline=baseline,
            n_sessions=count,
            p_value=finding.p_value,
            message=f"{sentence} {doubt}" if doubt else sentence,
        )

    def _worse(self, value: float, than: float) -> bool:
        return round(value - than if self.rising else than - value, 9) > 0

    def _verdict(self, status: str, finding: Finding, value: float, baseline: float | None, level: float | None) -> str:
        if level is None:
            return f". It needs {MIN_BASELINE_DAYS} earlier days and {self.min_sessions} sessions, measured alike."
        if status == "too_few":
            return f". It needs {self.min_sessions} in a week."
        side = "over" if self.rising else "under"
        if status == "off_target" and self.target is not None:
            return f", {side} its target of {self.show(self.target)}."
        usual = "" if baseline is None else f", against {self.show(baseline)} in the trailing days"
        if status == "ok":
            return f"{usual}."
        if not self._worse(value, level):
            return f"{usual}, but the week as a whole is {side} {self.show(level)}."
        past = usual or f", {side} its alert level of {self.show(level)}"
        if status == "suspect":
            return f"{past}. That could be chance."
        return (
            f"{past}." if finding.n_days == 1 else f"{past}. The last {finding.n_days} days together rule out chance."
        )

    @cached_property
    def _series(self) -> dict[tuple[Group, str], dict[int, Sample]]:
        series: defaultdict[tuple[Group, str], dict[int, Sample]] = defaultdict(dict)
        for (day, group), point in self.points.items():
            if point.sample:
                series[group, point.version][day.toordinal()] = point.sample
        return series

    @cached_property
    def _standards(self) -> Callable[[Group, str], Standards]:
        if not callable(make := self.held_to):
            fixed = [make]
            return lambda group, version: lambda first: fixed
        everyone: defaultdict[tuple[str, str], dict[int, Sample]] = defaultdict(dict)
        for ((source, _), version), series in self._series.items():
            merged = everyone[source, version]
            merged |= {day: pool([merged[day], each]) if day in merged else each for day, each in series.items()}
        return cache(
            lambda group, version: trailing(
                self._series[group, version], everyone[group[0], version], make, self.min_sessions
            )
        )


def measures(history: History, monitors: Mapping[str, Monitor], evaluators: Sequence[str]) -> Iterator[Measure]:
    latency = {name: each for name, each in monitors.items() if isinstance(each, LatencyMonitor)}
    latencies = history.latencies(latency) if latency else {}
    for name, monitor in monitors.items():
        if isinstance(monitor, ScoreMonitor) and monitor.evaluator in evaluators:
            yield _score(history, name, monitor)
        elif isinstance(monitor, LatencyMonitor):
            yield _latency(history, name, monitor, latencies)
        elif isinstance(monitor, CostMonitor):
            yield _cost(history, name, monitor)
        elif isinstance(monitor, DropMonitor):
            yield from (_drop(history, name, monitor, each) for each in evaluators if each not in monitor.ignore)


def _score(history: History, name: str, monitor: ScoreMonitor) -> Measure:
    rising, target = monitor.measure == "failure_rate", monitor.alert if monitor.target is None else monitor.target
    return Measure(
        name,
        f"The {monitor.measure.replace('_', ' ')} of {monitor.evaluator}",
        _score_points(history, monitor.evaluator, monitor.measure),
        monitor.min_sessions,
        Level(*(round(1 - each, 12) if rising else each for each in (monitor.alert, target))),
        "{:.3f}".format if monitor.measure == "mean" else "{:.1%}".format,
        monitor.evaluator,
        monitor.target,
        monitor.alert,
        rising,
    )


def _drop(history: History, name: str, monitor: DropMonitor, evaluator: str) -> Measure:
    points, drop = _score_points(history, evaluator, "mean"), partial(Drop, by=monitor.min_drop)
    return Measure(name, f"The mean of {evaluator}", points, monitor.min_sessions, drop, "{:.3f}".format, evaluator)


def _score_points(history: History, evaluator: str, measure: str) -> dict[tuple[date, Group], Point]:
    points = {}
    for key, row in history.scores[evaluator].items():
        sample, share = None, row["mean" if measure == "mean" else "pass_rate"]
        if row["n_effective"]:
            # The variance is that of the scores. It is the passes' too when every score is 0 or 1.
            variance = row["variance"] if share == row["mean"] else None
            sample = Sample.of(row["n_sessions"], row["n_scored"], row["n_effective"], share, variance)
        value = round(1 - share, 12) if measure == "failure_rate" and sample else share
        points[key] = Point(sample, value, row["coverage"], row["evaluator_version"])
    return points


def _latency(history: History, name: str, monitor: LatencyMonitor, rows: Mapping[tuple[date, Group], Row]) -> Measure:
    """The 99th percentile is over a limit just when under 99% of turns are within it, and that is a share."""
    points = {}
    for (day, group), row in rows.items():
        if (traffic := history.traffic[day].get(group)) and traffic["lumps"]:
            (value, within, on_target), n = row[name], row["n_timed"]
            coverage = min(1, n / traffic["n_turns"])
            size = max(1, coverage * traffic["n_turns"] ** 2 / traffic["lumps"])
            sample = Sample.of(min(n, traffic["n_mapped"]), n, size, within / n)._replace(total_at_target=on_target)
            points[day, group] = Point(sample, value, coverage)
    share = round(monitor.percentile / 100, 12)
    durations = cache(lambda: history.durations(monitor.min_sessions))

    def together(day: date, groups: Sequence[Group]) -> float:
        ordered: list[float] = sorted(each for group in groups for each in durations()[day, group])
        return ordered[ceil(round(share * len(ordered), 9)) - 1]

    return Measure(
        name,
        f"The p{monitor.percentile:g} latency of a turn",
        points,
        monitor.min_sessions,
        Level(share, share),
        "{:,.0f} ms".format,
        target=monitor.target_ms,
        alert_level=monitor.alert_ms,
        rising=True,
        lacking="No turn has a duration.",
        together=together,
    )


def _cost(history: History, name: str, monitor: CostMonitor) -> Measure:
    points = {
        (day, group): Point(
            Sample.of(n, n, n, -row["cost"], row["cost_variance"]), row["cost"], n / max(n, row["n_mapped"])
        )
        for day, groups in history.traffic.items()
        for group, row in groups.items()
        if (n := row["n_priced"])
    }
    return Measure(
        name,
        "The cost of a session",
        points,
        monitor.min_sessions,
        partial(Rise, factor=monitor.factor),
        lambda dollars: f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.3g}",
        rising=True,
        lacking="No session has a cost. Add the agent's model to `prices`.",
    )
