"""A command as a terminal starts it, and what Dagster has recorded of it."""

import os
import signal
from contextlib import contextmanager, suppress

from eval_pipeline.config import load_config


@contextmanager
def started(project, *arguments):
    """In a process group of its own, as in a terminal."""
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a test run in the background ignores it
    with project.process(*arguments, start_new_session=True, preexec_fn=default) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def statuses(project):
    from eval_pipeline.resources.instance import open_instance  # Dagster is slow to import

    with open_instance(load_config(project.folder / "evals.yaml")) as instance:
        return [run.status.value for run in instance.get_runs()]
