"""Installing programs, and running one for as long as a test needs it."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

# Not under the home folder: OpenSearch refuses to run as root, and another user must be able to read it.
HOME = Path(os.environ.get("EVAL_SERVICES", Path(tempfile.gettempdir()) / "eval-pipeline-services"))


def installed(name, install):
    """The folder that `install` has filled, which it does once."""
    HOME.mkdir(exist_ok=True)
    folder, done = HOME / name, HOME / f"{name}.done"
    with FileLock(HOME / f"{name}.lock"):
        if not done.exists():
            install(folder)
            done.touch()
    return folder


def conda(name, version=""):
    create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", f"{name}{version}", "--prefix"]
    return installed(name, lambda folder: subprocess.run([*create, folder], check=True))


def free_port():
    """A free port whose twin, 10,000 higher, is free too: SeaweedFS takes both."""
    while True:
        with socket.socket() as port, socket.socket() as twin, suppress(OSError):
            port.bind(("127.0.0.1", 0))
            if (number := port.getsockname()[1]) < 55_000:
                twin.bind(("127.0.0.1", number + 10_000))
                return number


@contextmanager
def running(command, ready, **options):
    """Starts a server, waits until the URL `ready` answers or the function holds, and kills its group at the end."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        try:
            deadline = time.monotonic() + 300
            while not (ready() if callable(ready) else _answers(ready)):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-3000:]}")
                time.sleep(0.2)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False
