"""Workers on this machine.

Each is a new interpreter. `multiprocessing` would run the caller's script again, or fork a process that has threads.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from eval_pipeline.config import Config
from eval_pipeline.fan_out.shares import Counts, Share

_MOST_BY_DEFAULT = 8
_BYTES_EACH = 2**30


def n_processes(config: Config) -> int:
    """As configured, or else one for each core that has a gigabyte of memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else _BYTES_EACH
    return config.processes or max(min(cores, memory // _BYTES_EACH, _MOST_BY_DEFAULT), 1)


def may_run_users_code(config: Config) -> bool:
    """A child imports it afresh, without what a script or a notebook has set in it, and could give other scores."""
    program = getattr(sys.modules.get("__main__"), "main", None)
    return config.processes is not None or getattr(program, "__module__", None) == "eval_pipeline.cli"


class Processes:
    """This process takes the first share. One that a child fails at comes back to it, and so do the errors."""

    is_remote, rounds = False, 1

    def __init__(self, config: Config) -> None:
        self._config = config

    def count(self, most: int) -> int:
        count = min(most, n_processes(self._config))
        return count if count > 1 else 0

    def run(self, shares: Sequence[Share], do: Callable[[Share], Counts]) -> list[Counts | None]:
        with ExitStack() as children:
            results = [children.enter_context(self._child(share)) for share in shares[1:]]
            return [do(shares[0]), *(result() for result in results)]

    @contextmanager
    def _child(self, share: Share) -> Iterator[Callable[[], Counts | None]]:
        """A function that waits for the result. The child ends when its input closes, however this process ends."""
        command = [sys.executable, "-P", "-m", "eval_pipeline.worker", str(self._config.path or "")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with (
            tempfile.TemporaryFile("w+", errors="replace") as said,  # not the terminal, or it would draw progress bars
            subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=said,
                env=environment,
                start_new_session=True,
            ) as child,
        ):
            given, answer = child.stdin, child.stdout
            assert given and answer
            with suppress(BrokenPipeError):
                given.write(msgspec.json.encode(share) + b"\n")

            def result() -> Counts | None:
                if not (line := answer.readline()):
                    return None
                said.seek(0)
                sys.stderr.write(said.read())
                return Counts(msgspec.json.decode(line))

            yield result
