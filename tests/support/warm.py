"""Processes that are forked from one which has done the imports, and that can be killed at a chosen moment."""

import multiprocessing
import os
import signal
import sys
from collections import Counter
from datetime import date

_CONTEXT = multiprocessing.get_context("forkserver")
_MODULES = ("pipeline", "cli", "evaluators.judging", "models.openai_chat", "lake.bucket")
_CONTEXT.set_forkserver_preload(["pytest", "filelock", "pandas", *(f"eval_pipeline.{name}" for name in _MODULES)])
# What a process does to files and servers. Between two of these, it is all the same when it dies.
_MOMENTS = {"open", "os.mkdir", "os.remove", "os.rename", "fcntl.flock", "socket.connect", "http.client.send"}
STAGES = {"fetch": "fetch", "map": "build_sessions", "judge": "score_days", "publish": "summarise_days"}


def start(work, *arguments):
    process = _CONTEXT.Process(target=_run, args=(dict(os.environ), work, arguments))
    process.start()
    return process


def exit_code(process, seconds=300):
    """None if it had to be killed."""
    process.join(seconds)
    code = process.exitcode
    process.kill()
    return code


def _run(environment, work, arguments):
    os.environ.clear()
    os.environ.update(environment)
    work(*arguments)


def run_stages(project, day, die_at=None, settings=()):
    """Evaluates a day, and dies at a stage's nth moment. Returns the exit code, and the moments of each stage begun."""
    ours, theirs = _CONTEXT.Pipe(duplex=False)
    code = exit_code(start(_stages, project, date.fromisoformat(day), die_at, dict(settings), theirs))
    return code, ours.recv() if ours.poll() else None


def _stages(project, day, die_at, settings, pipe):
    from unittest import mock

    for name, value in settings.items():
        mock.patch(name, value).start()
    pipeline, moments, stage = project.pipeline(), Counter(), None

    def count(event, arguments):
        if stage and event in _MOMENTS and not str(arguments[0]).endswith((".py", ".pyc")):
            moments[stage] += 1
            if (stage, moments[stage]) == die_at:
                pipe.send(moments)
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    for stage, method in STAGES.items():  # noqa: B007 - `count` reads it
        getattr(pipeline, method)([day])
    pipe.send(moments)
