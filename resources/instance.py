"""The Dagster instance that records a project's runs, and that `ui` shows."""

import json
import os
from pathlib import Path

import dagster as dg
from filelock import FileLock

from eval_pipeline.config import Config
from eval_pipeline.resources.event_log import EventLog

_NOTICE = "# eval-pipeline rewrites this file. For settings of your own, set DAGSTER_HOME.\n"
_QUIET = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}
# Capturing output would start two helper processes and hide the terminal from the progress bars.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def dagster_home(config: Config) -> Path:
    """$DAGSTER_HOME, or else a folder beside the configuration. Telemetry is off in either."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("DAGSTER_EVENT_BATCH_SIZE", "1000")
    if chosen := os.environ.get("DAGSTER_HOME"):
        home = Path(chosen).expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
        return home
    home = config.folder / ".dagster"
    home.mkdir(exist_ok=True)
    events = {"module": EventLog.__module__, "class": EventLog.__name__, "config": {"base_dir": str(home / "history")}}
    settings = _NOTICE + json.dumps(_QUIET | {"event_log_storage": events}, indent=2, ensure_ascii=False)
    with FileLock(home / ".lock"):
        for path, content in ((home / "dagster.yaml", settings.encode()), (home / ".gitignore", b"*\n")):
            if not path.exists() or path.read_bytes() != content:
                (draft := home / ".draft").write_bytes(content)
                draft.replace(path)
    return home


def open_instance(config: Config) -> dg.DagsterInstance:
    home = dagster_home(config)
    with FileLock(home / ".lock"):  # two processes must not both create its databases
        instance = dg.DagsterInstance.local_temp(str(home), _QUIET | {"compute_logs": _NO_CAPTURE})
        instance.get_asset_keys(limit=1)
    return instance
