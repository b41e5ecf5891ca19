"""Workers of a project's cluster, as `eval-pipeline worker` starts them."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager

from celery import Celery

from eval_pipeline.config import load_config
from services.processes import running


@contextmanager
def workers(folder, count):
    """The processes, once all answer. Each works on one share at a time, from a copy of the project of its own."""
    broker = load_config(folder / "evals.yaml").cluster.broker.get_secret_value()
    command = [sys.executable, "-m", "eval_pipeline", "worker", "--processes", "1"]
    # Only their configuration may tell them of the cluster.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("EVAL_PIPELINE_")}
    with ExitStack() as held, Celery(broker=broker, set_as_current=False) as app:
        started = []
        for number in range(1, count + 1):
            copy = held.enter_context(tempfile.TemporaryDirectory())
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            ready = (lambda: len(app.control.ping(timeout=1)) >= count) if number == count else lambda: True
            started.append(held.enter_context(running(command, ready, cwd=copy, env=environment)))
        yield started
