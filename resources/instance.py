"""The Dagster instance that records a project's runs, and that `ui` shows."""

import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import dagster as dg
import sqlalchemy
from filelock import FileLock, Timeout

from eval_pipeline.config import Config
from eval_pipeline.errors import IncompleteError, InputError, missing_extra
from eval_pipeline.resources.event_log import EventLog

CONFIG_VARIABLE, LAKE_VARIABLE = "EVAL_PIPELINE_CONFIG", "EVAL_PIPELINE_LAKE"
# Dagster is given these names and never the addresses, as it stores its settings and sends them to workers.
BROKER_VARIABLE, _DATABASE_VARIABLE = "EVAL_PIPELINE_DAGSTER_BROKER", "EVAL_PIPELINE_DAGSTER_DATABASE"

_RUNNING = "running"
_POSTGRES = {"storage": {"postgres": {"postgres_url": {"env": _DATABASE_VARIABLE}}}}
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
    storage = _POSTGRES if config.cluster else {"event_log_storage": events}
    settings = _NOTICE + json.dumps(_QUIET | storage, indent=2, ensure_ascii=False)
    with FileLock(home / ".lock"):
        for path, content in ((home / "dagster.yaml", settings.encode()), (home / ".gitignore", b"*\n")):
            if not path.exists() or path.read_bytes() != content:
                (draft := home / ".draft").write_bytes(content)
                draft.replace(path)
    return home


def open_instance(config: Config) -> dg.DagsterInstance:
    home = dagster_home(config)
    if config.cluster:
        _reach_database(config)
    with FileLock(home / ".lock"):  # two processes must not both create its databases
        instance = dg.DagsterInstance.local_temp(str(home), _QUIET | {"compute_logs": _NO_CAPTURE})
        instance.get_asset_keys(limit=1)
    if config.cluster:
        if (runs := instance.get_ref().run_storage_data) and "Sqlite" in runs.class_name:
            raise InputError(
                f"The Dagster instance in {home} keeps its history in SQLite, which other machines cannot share. "
                "Unset DAGSTER_HOME, or give its dagster.yaml the Postgres database of `cluster`."
            )
        _keep_connections(instance)
    _fail_killed_runs(instance)
    return instance


@contextmanager
def new_run_id(instance: dg.DagsterInstance) -> Iterator[str]:
    """For a run in this process. A file of that name stays locked meanwhile, and is left behind only by a kill."""
    path = Path(instance.root_directory, _RUNNING, str(uuid.uuid4()))
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path):
        try:
            yield path.name
        finally:
            path.unlink(missing_ok=True)


def _fail_killed_runs(instance: dg.DagsterInstance) -> None:
    """Dagster would show them as started for good."""
    for path in Path(instance.root_directory, _RUNNING).glob("*"):
        with suppress(Timeout, PermissionError), FileLock(path, blocking=False):
            if (run := instance.get_run_by_id(path.name)) and not run.is_finished:
                instance.report_run_failed(run, "Its process was killed. Run the command again to go on.")
            path.unlink(missing_ok=True)


@contextmanager
def shared_instance(config: Config) -> Iterator[dg.DagsterInstance]:
    """The cluster's database with no other setting, since workers are sent them all."""
    _reach_database(config)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "dagster.yaml").write_text(json.dumps(_QUIET | _POSTGRES | {"compute_logs": _NO_CAPTURE}))
        with dg.DagsterInstance.from_config(home) as instance:
            _keep_connections(instance)
            yield instance


def require_extra() -> None:
    if not all(map(find_spec, ("dagster_celery", "dagster_postgres", "psycopg2", "redis"))):
        raise missing_extra("celery", "The `cluster` section")


def require_shared_lake(config: Config) -> None:
    if config.cluster and "://" not in config.lake_path:
        raise InputError(
            f"The lake {config.lake_path} is a folder, which the workers of `cluster` cannot share. "
            "Set `lake: s3://BUCKET/PREFIX`, or remove that section."
        )


def export_addresses(config: Config) -> None:
    assert config.cluster
    require_extra()
    with config.using("cluster"):
        cluster = config.revealed(config.cluster, "cluster")
    broker, database = cluster.broker.get_secret_value(), cluster.database.get_secret_value()
    if broker.startswith("rediss:") and "ssl_cert_reqs=" not in broker:  # or Celery would trust any certificate
        broker += f"{'&' if '?' in broker else '?'}ssl_cert_reqs=required"
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    os.environ[BROKER_VARIABLE] = broker
    os.environ[_DATABASE_VARIABLE] = re.sub(r"^[^:]+", "postgresql+psycopg2", database)


def _reach_database(config: Config) -> None:
    """Dagster would try for a minute, and end in a traceback."""
    export_addresses(config)
    options = {"poolclass": sqlalchemy.NullPool, "connect_args": {"connect_timeout": 10}}
    try:
        sqlalchemy.create_engine(os.environ[_DATABASE_VARIABLE], **options).connect().close()
    except sqlalchemy.exc.DBAPIError as error:
        raise IncompleteError(f"Cannot reach the cluster's database: {str(error.orig).splitlines()[0]}") from None


def _keep_connections(instance: dg.DagsterInstance) -> None:
    """Dagster otherwise connects anew for each statement."""
    instance.optimize_for_webserver(statement_timeout=600_000, pool_recycle=60, max_overflow=8)
