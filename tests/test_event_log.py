"""What Dagster's UI reads from the project's event log."""

from queue import Queue

import dagster as dg

from eval_pipeline.config import load_config
from eval_pipeline.resources.instance import open_instance


def test_the_page_of_a_run_gets_each_event_as_it_is_stored(project, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    project.configure()
    shown = Queue()

    def show(event, cursor):
        shown.put(event.message)

    with open_instance(load_config()) as command, open_instance(load_config()) as ui:
        run = command.add_run(dg.DagsterRun("nightly"))
        ui.watch_event_logs(run.run_id, None, show)
        for message in ("Fetched", "Mapped"):
            command.report_engine_event(message, run)
            assert shown.get(timeout=10) == message
        ui.end_watch_event_logs(run.run_id, show)
