"""A report on a range of days or on a run: one self-contained HTML file, or Markdown."""

import base64
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from hashlib import sha256
from importlib.resources import files

from markupsafe import Markup

from eval_pipeline.analysis.release import decide_as_configured
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.diagnosis_tables import CLUSTER_SESSIONS, DIAGNOSES
from eval_pipeline.lake.label_tables import LABELS
from eval_pipeline.lake.latest_report import LOCK, PATH
from eval_pipeline.lake.model_tables import VERDICTS
from eval_pipeline.lake.monitor_tables import ALERTS
from eval_pipeline.lake.query import Row, on_days
from eval_pipeline.lake.refresh import files_of, refresh
from eval_pipeline.lake.tables import DAILY_SCORES, DAYS, SCORES, SESSIONS, TRANSCRIPTS, TURNS
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.times import today
from eval_pipeline.viewer.failures import stored_clusters
from eval_pipeline.viewer.overview import Overview
from eval_pipeline.viewer.render import render
from eval_pipeline.viewer.runs import RunView
from eval_pipeline.viewer.selection import Selection
from eval_pipeline.viewer.transcript import Transcript, read_transcripts

N_DAYS, N_TRANSCRIPTS = 14, 20
_SHOWN = (SESSIONS, TURNS, TRANSCRIPTS, SCORES, DAILY_SCORES, DAYS, DIAGNOSES, CLUSTER_SESSIONS, ALERTS, LABELS)
_NEWEST = """
select day, session_id, evaluator,
       row_number() over (partition by evaluator order by start_time desc, session_id desc) as place
from (select distinct day, session_id, evaluator from scores where {where} and run is null and not passed)
join (select session_id, start_time from sessions where {where}) using (session_id) qualify place <= $limit
"""


@dataclass
class Report:
    """It has an overview or a run."""

    lake: Lake
    n_transcripts: int
    overview: Overview | None = None
    run: RunView | None = None

    @property
    def title(self) -> str:
        if self.overview:
            chosen = self.overview.selection
            days = f"{chosen.first} to {chosen.last}" if chosen.first != chosen.last else chosen.first
            return ", ".join(map(str, filter(None, ["Production", chosen.source, chosen.version, days])))
        return f"Run {self.run and self.run.name}"

    @cached_property
    def clusters(self) -> list[Row]:
        """The largest that are stored, unless they count sessions that the report leaves out."""
        found = stored_clusters(self.lake, self.run.name if self.run else None) if self.n_transcripts else []
        if self.overview and (chosen := self.overview.selection).first and chosen.last:
            within = all(chosen.first <= each["first_day"] and each["last_day"] <= chosen.last for each in found)
            if chosen.source or chosen.version or not within:
                return []
        return found[:5]

    @cached_property
    def transcripts(self) -> list[Transcript]:
        """One failed trial of each failing case; or each cluster's typical session, then each evaluator's newest."""
        days = {row["session_id"]: row["day"] for row in self._failures() if row and row["day"]}
        ids = list(days)[: self.n_transcripts]
        found = {
            session.session_id: session
            for day in {days[id] for id in ids}
            for session in Transcripts(self.lake.store, day).read(ids)
        }
        return read_transcripts(self.lake, [found[id] for id in ids if id in found])

    def _failures(self) -> list[Row]:
        if run := self.run:
            failed = ((case.session_id, run.trials[case.case_name]) for case in run.cases if case.session_id)
            return [trial for id, trials in failed for trial in trials if trial["session_id"] == id]
        assert self.overview
        trends, chosen = self.overview.trends, self.overview.selection
        failing = (
            [day for day, row in each.days.items() if row["n_scored"] and row["pass_rate"] < 1]
            for each in trends.values()
        )
        latest = on_days(day for days in failing for day in sorted(days, reverse=True)[: self.n_transcripts])
        newest = chosen.rows(self.lake, _NEWEST.format(where=f"{chosen.where} and {latest}"), limit=self.n_transcripts)
        typical = [{"session_id": each["examples"][0], "day": each["example_day"]} for each in self.clusters]
        order = {name: at for at, name in enumerate(trends)}
        return [*typical, *sorted(newest, key=lambda row: (row["place"], order.get(row["evaluator"], 0)))]


def build_report(
    config: Config, selection: Selection, baseline: str | None = None, n_transcripts: int = N_TRANSCRIPTS
) -> Report:
    lake = config.open_lake()
    if selection.run:
        if selection.first or selection.last or selection.source or selection.version:
            raise InputError("A report is of a run or of production: --run goes with no days, source or version.")
        return Report(lake, n_transcripts, run=RunView(decide_as_configured(config, selection.run, baseline, None, {})))
    if baseline:
        raise InputError("--baseline goes with --run.")
    if (overview := Overview(lake, selection, N_DAYS)).is_empty:
        which = "that match" if selection != Selection() else "yet"
        raise InputError(f"{lake.store.root} has no production sessions {which}. For a run's report, give --run.")
    return Report(lake, n_transcripts, overview)


def to_html(report: Report) -> str:
    """Its policy lets only its own script run, and nothing be loaded."""
    font = f"data:font/woff2;base64,{base64.b64encode(_static('vendor/Inter.woff2')).decode()}"
    style = (_static("vendor/uPlot.min.css") + _static("viewer.css")).decode().replace("vendor/Inter.woff2", font)
    script = _static("vendor/uPlot.iife.min.js") + _static("charts.js")
    return render(
        "report.html",
        live=False,
        report=report,
        anchors={each.session.session_id: f"s{number}" for number, each in enumerate(report.transcripts, 1)},
        style=Markup(style),
        script=Markup(script.decode()),
        script_hash=base64.b64encode(sha256(script).digest()).decode(),
        now=datetime.now(UTC),
    )


def write_latest(lake: Lake) -> Row:
    """Brings the lake's own report up to date. Returns what it `covers`, its `open_alerts` and its `evaluators`."""
    store = lake.store

    def write() -> Row:
        report = Report(lake, N_TRANSCRIPTS, overview)
        store.write(PATH, to_html(report).encode())
        return {
            "covers": report.title,
            "open_alerts": sum(alert.status == "open" for alert in overview.alerts),
            "evaluators": [each.total for each in overview.trends.values()],
        }

    with store.lock([LOCK]):  # while it is made too, or it could bring back what was erased meanwhile
        overview = Overview(lake, Selection(), N_DAYS)
        days = overview.selection.first or date.min, overview.selection.last or date.max
        inputs = days, files_of(store, _SHOWN, days), files_of(store, [VERDICTS], (days[0], max(days[0], today())))
        summary: Row = refresh(store, "report", inputs, lambda: store.read(PATH), write)
    return summary


def to_markdown(report: Report) -> str:
    return render("run.md" if report.run else "days.md", report=report, run=report.run, overview=report.overview)


def _static(name: str) -> bytes:
    return (files(__package__) / "static" / name).read_bytes()
