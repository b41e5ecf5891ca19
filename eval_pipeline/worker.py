"""A worker's side of `fan_out`. As a program it is a child of `processes`, and does the share on its input."""

import _thread
import dataclasses
import os
import signal
import sys
import threading
import time

import msgspec

from eval_pipeline.config import load_config
from eval_pipeline.errors import InputError
from eval_pipeline.fan_out.shares import Counts, Share
from eval_pipeline.pipeline import Pipeline

_GRACE_SECONDS = 2


def work(config_path: str | None, encoded: str | bytes) -> Counts:
    share = msgspec.json.decode(encoded, type=Share)
    spending = dataclasses.replace(share.spending, n_workers=share.n_workers)
    pipeline = Pipeline(load_config(config_path, share.lake), spending=spending)
    if pipeline.settings_for(share.stage) != share.settings:
        raise InputError(
            "A worker has another configuration, or other evaluator code, than this command. "
            "Give every machine the same, and run the command again."
        )
    return pipeline.do(share)


def _end_with_parent() -> None:
    os.read(0, 1)
    _thread.interrupt_main()  # so that temporary files are removed
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _main() -> None:
    answer = os.dup(1)
    os.dup2(2, 1)  # a user's code may print
    share = sys.stdin.buffer.readline()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits it as ignored
    threading.Thread(target=_end_with_parent, daemon=True).start()
    counts = work(sys.argv[1] or None, share)
    sys.stdout.flush()
    os.write(answer, msgspec.json.encode(dict(counts)) + b"\n")


if __name__ == "__main__":
    _main()
