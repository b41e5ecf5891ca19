"""`monitor`, `alerts` and `live`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.cli.options import Config, First, Format, Lake, Last, OneDay, Output, first_and_last, load
from eval_pipeline.cli.output import note, print_records, print_rows, print_table
from eval_pipeline.cli.spending import Budget, DryRun, Limit, report_estimate
from eval_pipeline.errors import IncompleteError

if TYPE_CHECKING:
    from eval_pipeline.monitors.alert import Alert
    from eval_pipeline.monitors.reading import Reading
    from eval_pipeline.outcome import Outcome


def monitor(
    day: OneDay = None,
    first: First = None,
    last: Last = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Store nothing and send nothing.")] = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Read the monitors over stored scores, by default the latest day's, and raise alerts.

    Exits with 1 if one alerts, or else with 3 if one cannot tell.
    """
    from eval_pipeline.monitors.watch import Watch
    from eval_pipeline.pipeline import Pipeline

    watch = Watch(Pipeline(load(config, lake)))
    days = watch.days(*first_and_last(day, first, last))
    readings, alerts = (watch.read(days), []) if dry_run else watch.run(days)
    _print_readings(readings, format)
    note_alerts(alerts)
    statuses = {each.status for each in readings}
    if "alert" in statuses:
        raise typer.Exit(1)
    if "unknown" in statuses:
        raise IncompleteError("Some monitors cannot tell. Their rows say why.")


def alerts(
    open_only: Annotated[bool, typer.Option("--open", help="Only the incidents that have not ended.")] = False,
    send: Annotated[bool, typer.Option("--send", help="First send those that are waiting.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Send a test message to each destination instead.")] = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """List the alerts, newest first."""
    import msgspec

    from eval_pipeline.monitors.alert import Alert, read_alerts
    from eval_pipeline.monitors.delivery import deliver, send_test

    settings = load(config, lake)
    if test:
        results = send_test(settings)
        print_rows(("destination", "result"), [(name, str(error or "sent")) for name, error in results.items()], format)
        raise typer.Exit(min((error.exit_code for error in results.values() if error), default=0))
    opened = settings.open_lake()
    found = deliver(settings, opened) if send and opened.store.exists() else read_alerts(opened.store)
    shown = [each for each in reversed(found) if each.status == "open" or not open_only]
    if format is not Format.table:
        print_rows(Alert.__struct_fields__, [msgspec.structs.astuple(each) for each in shown], format)
    elif shown:
        headings = ("from", "to", "status", "source", "version", "what happened", "examples", "sent to")
        print_table(headings, [_alert_cells(each) for each in shown])
    else:
        note("No alerts.")
    if send and any(each.waiting_for for each in found):
        raise IncompleteError("Some alerts are still waiting to be sent.")


def live(
    dry_run: DryRun = False,
    limit: Limit = None,
    budget: Budget = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Score today's finished sessions, with judges on a sample, and read the monitors: one tick of the sensor."""
    from eval_pipeline.models import Spending
    from eval_pipeline.monitors.live import dry_run_today, look_at_today
    from eval_pipeline.pipeline import Pipeline

    pipeline = Pipeline(load(config, lake), spending=Spending(budget, limit))
    if dry_run:
        return report_estimate(dry_run_today(pipeline), format)
    look = look_at_today(pipeline)
    summary = "Spans read: {spans_read:,}. Sessions finished: {finished:,} of {sessions:,}. New scores: {new_scores:,}."
    note(summary.format(**look.counts))
    _print_readings(look.readings, format)
    note_alerts(look.alerts)
    if look.failure:
        raise look.failure


def note_alerts_of(outcome: "Outcome") -> None:
    from eval_pipeline.monitors.alert import read_alerts

    if outcome.scope.session_ids is None:  # `score` reads no monitors
        note_alerts([each for each in read_alerts(outcome.lake.store) if each.touches(outcome.scope.days)])


def note_alerts(alerts: Sequence["Alert"]) -> None:
    for alert in alerts:
        about = " ".join(filter(None, (alert.source, alert.agent_version)))
        lines = [
            f"Alert on {alert.day}{f' for {about}' if about else ''}, {alert.status}:",
            *alert.message.splitlines(),
        ]
        lines += [f"Examples: {', '.join(alert.session_ids)}"] if alert.session_ids else []
        note("\n  ".join(lines), "red" if alert.status == "open" else "yellow")


def _print_readings(readings: Sequence["Reading"], format: Format) -> None:
    if format is not Format.table:
        return print_records([each._asdict() for each in readings], format)
    last = max((each.day for each in readings), default=None)
    # Of earlier days, only what needs a look.
    shown = [each for each in readings if each.day == last or each.status in ("alert", "suspect", "unknown")]
    rows = [
        (str(each.day), each.monitor, each.subject, each.status.replace("_", " "), each.message or "") for each in shown
    ]
    print_table(("day", "monitor", "source, version", "status", "reading"), rows)


def _alert_cells(alert: "Alert") -> list[str]:
    return [
        *map(str, (alert.day, alert.last_day, alert.status, alert.source or "")),
        ", ".join(filter(None, alert.agent_versions)),
        alert.message,
        "\n".join(alert.session_ids),
        "\n".join([*alert.sent_to, *(f"{name} (waiting)" for name in alert.waiting_for)]),
    ]
