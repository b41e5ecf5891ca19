"""Gathers spells into incidents, so that one cause raises one alert however often it is looked at."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime

import pyarrow.compute as pc

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake import Lake
from eval_pipeline.lake.monitor_tables import MONITORS
from eval_pipeline.monitors.alert import LOCK, Alert, read_alerts, write_alerts
from eval_pipeline.monitors.evidence import WINDOWS
from eval_pipeline.monitors.examples import fails_with, worst_sessions
from eval_pipeline.monitors.reading import Reading, as_readings, by_monitor
from eval_pipeline.monitors.settings import Destination, LatencyMonitor, Monitor
from eval_pipeline.monitors.spells import Spell, find_spells

_MAX_LINES = 10


@dataclass
class _Incident:
    alert: Alert
    is_new: bool = False
    spells: list[Spell] = field(default_factory=list)

    def claims(self, spell: Spell) -> bool:
        """Whether the spell was part of this incident when it was stored."""
        return any(map(spell.was, self.alert.spells))


def raise_alerts(
    lake: Lake,
    monitors: Mapping[str, Monitor],
    destinations: Mapping[str, Destination],
    days: Collection[date],
    now: datetime,
) -> None:
    """Brings `alerts` up to date with `monitors`. One that alerts on a recent one of these days waits to be sent."""
    with lake.store.lock([LOCK]):
        incidents = [_Incident(alert) for alert in read_alerts(lake.store)]
        unclaimed: list[Spell] = []
        for spell in _all_spells(lake, now.date()):
            owner = next((each for each in reversed(incidents) if each.claims(spell)), None)
            (owner.spells if owner else unclaimed).append(spell)
        for spell in unclaimed:
            owner = next((each for each in incidents if _same_cause(each, spell, lake, monitors)), None)
            if owner is None:
                incidents.append(owner := _Incident(_alert(spell.first, lake, monitors, now), is_new=True))
            owner.spells.append(spell)
        # What people were told stays on record, even if later data or settings no longer show it.
        incidents = [each for each in incidents if each.spells or each.alert.sent_to or each.alert.waiting_for]
        for incident in incidents:
            alert = _updated(incident)
            latest = max((day for spell in incident.spells for day in spell.days if day in days), default=date.min)
            alert.waiting_for += [
                name
                for name, destination in destinations.items()
                if (now.date() - latest).days <= destination.max_age_days
                and name not in (*alert.sent_to, *alert.waiting_for)
            ]
        write_alerts(lake.store, (each.alert for each in incidents))


def _all_spells(lake: Lake, today: date) -> list[Spell]:
    readings: list[Reading] = []
    latest = date.min
    for name, rows in by_monitor(lake.store, MONITORS).items():
        latest = max(latest, pc.max(rows["day"]).as_py() or latest)
        alerting = rows["evaluator"].filter(pc.equal(rows["status"], "alert")).unique()
        readings += as_readings(name, rows.filter(pc.is_in(rows["evaluator"], alerting)))
    return [each for each in find_spells(readings, latest, today) if each.days[-1] >= lake.store.policy.first_day]


def _same_cause(incident: _Incident, spell: Spell, lake: Lake, monitors: Mapping[str, Monitor]) -> bool:
    def topic(each: Reading | Alert) -> tuple[str, str | None]:
        if isinstance(monitors.get(each.monitor), LatencyMonitor):
            return "latency", None
        return ("scores", each.evaluator) if each.evaluator else ("monitor", each.monitor)

    first, alert = spell.first, incident.alert
    if first.source != alert.source:
        return False
    if not incident.spells:  # it came and went while its day's data grew
        is_same = topic(alert) == topic(first) and first.agent_version in alert.agent_versions
        return is_same and spell.is_near(alert.day, alert.last_day)
    going = [each for each in incident.spells if each.meets(spell)]
    # One cause can take a window to show in every monitor. After that, old trouble must not hide new.
    fresh = [each for each in going if abs(each.first.day - first.day).days < WINDOWS[-1]]
    same = [each for each in going if (each.first.monitor, each.first.evaluator) == (first.monitor, first.evaluator)]
    for other in (*same, *(each for each in fresh if topic(each.first) == topic(first))):
        # Another version has the same trouble, unless it was well while this incident went on.
        if other.first.agent_version == first.agent_version or spell.cleared < other.days[0]:
            return True
    scored = [each.first for each in fresh if each.first.evaluator and each.first.agent_version == first.agent_version]
    if not (first.evaluator and scored):
        return False
    if incident.is_new and alert.day == first.day:
        return True
    return fails_with(lake, first, {str(each.evaluator) for each in scored})


def _alert(first: Reading, lake: Lake, monitors: Mapping[str, Monitor], now: datetime) -> Alert:
    return Alert(
        monitor=first.monitor,
        alert_id=fingerprint(*first[:5]),
        day=first.day,
        last_day=first.day,
        source=first.source,
        agent_version=first.agent_version,
        evaluator=first.evaluator,
        value=first.value,
        message="",
        session_ids=worst_sessions(lake, first, monitors),
        raised_at=now,
    )


def _updated(incident: _Incident) -> Alert:
    alert, spells = incident.alert, incident.spells
    alert.status = "open" if any(spell.ended is None for spell in spells) else "ended"
    if not spells:
        return alert
    firsts = [spell.first for spell in spells]
    alert.day, alert.last_day = min(each.day for each in firsts), max(spell.days[-1] for spell in spells)
    alert.monitors = list(dict.fromkeys([*alert.monitors, *(each.monitor for each in firsts)]))
    alert.evaluators = list(dict.fromkeys([*alert.evaluators, *(each.evaluator for each in firsts if each.evaluator)]))
    alert.agent_versions = list(dict.fromkeys([*alert.agent_versions, *(each.agent_version for each in firsts)]))
    gone = [mark for mark in alert.spells if not any(spell.was(mark) for spell in spells)]
    alert.spells = sorted([*gone, *(spell.mark for spell in spells)])
    if incident.is_new:
        lines = [_line(each, firsts[0]) for each in firsts]
        more = [f"And {len(lines) - _MAX_LINES} more."] if len(lines) > _MAX_LINES else []
        alert.message = "\n".join([*lines[:_MAX_LINES], *more])
    return alert


def _line(reading: Reading, lead: Reading) -> str:
    version = reading.agent_version or "unnamed"
    where = [] if reading.day == lead.day else [str(reading.day)]
    where += [] if reading.agent_version == lead.agent_version else [f"version {version}"]
    return f"{', '.join(where)}: {reading.message}" if where else str(reading.message)
