"""The command line. Each command imports what it needs as it runs, so that the light ones start quickly."""

import errno
import gc
import io
import logging
import os
import sys

import typer

from eval_pipeline.cli import (
    calibrate,
    check,
    demo,
    diagnose,
    evaluators,
    forget,
    gate,
    generate,
    imports,
    init,
    monitor,
    redteam,
    run,
    score,
    show,
    sql,
    sweep,
    ui,
    view,
    worker,
)
from eval_pipeline.cli.help import Command, Group
from eval_pipeline.cli.options import Config, Lake, shared
from eval_pipeline.cli.output import note
from eval_pipeline.errors import IncompleteError, PipelineError, is_interrupt

_COMMANDS = {
    "Start": (demo.demo, init.init, check.check, evaluators.evaluators),
    "Score production": (score.score, sweep.sweep, sweep.backfill, monitor.live, monitor.monitor, monitor.alerts),
    "Read the results": (sql.sql, show.show, view.view, view.report),
    "Explain failures": (diagnose.clusters, diagnose.explain, diagnose.diagnose, diagnose.promote),
    "Test a release": (run.run, gate.gate, gate.compare, generate.generate, redteam.redteam, run.shadow, gate.ab),
    "Check a judge": (calibrate.sample, calibrate.calibrate),
    "Operate": (ui.ui, worker.worker, forget.forget, forget.prune),
}
app = typer.Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for title, commands in _COMMANDS.items():
    for command in commands:
        app.command(cls=Command, rich_help_panel=title)(command)
app.add_typer(imports.app, name="import", rich_help_panel="Bring data in")


@app.callback()
def _options(config: Config = None, lake: Lake = None) -> None:
    """Evaluate AI agents in batch: traces in, scores in Parquet out.

    Exit codes: 0 done or passed; 1 a gate failed; 2 bad usage, configuration or input; 3 incomplete or inconclusive.
    """
    shared.update(config=config, lake=lake)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow")


def main() -> None:
    # Imports make many objects and little garbage, and collecting it is a tenth of a short command's time.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that cannot show every character
    logging.getLogger("eval_pipeline").addHandler(_Notes(logging.WARNING))
    try:
        app(prog_name="eval-pipeline")
    except PipelineError as error:
        note(str(error), "red")
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno == errno.EPIPE:  # as under `| head`
            os._exit(0)
        note(f"{error}. What was finished is kept; fix the cause and run the command again.", "red")
        sys.exit(IncompleteError.exit_code)
    except Exception as error:
        if is_interrupt(error):
            sys.exit(130)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(IncompleteError.exit_code)  # Python's own 1 would say that a gate failed
