"""The configuration: the keys of `evals.yaml`, and their meaning."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr

from eval_pipeline.config_file import ConfigFile
from eval_pipeline.diagnosis.settings import DiagnosisSettings
from eval_pipeline.errors import InputError
from eval_pipeline.fan_out.settings import ClusterSettings
from eval_pipeline.models.settings import JudgeSettings
from eval_pipeline.monitors.settings import Destinations, Live, MetricsSettings, Monitors
from eval_pipeline.prices import Price
from eval_pipeline.privacy.policy import Policy
from eval_pipeline.privacy.settings import CREDENTIALS_ONLY, RedactSettings
from eval_pipeline.secret_stores import AwsClients, default_clients, look_up
from eval_pipeline.settings import SettingError, Settings, SettingsT, Text, matching, validate
from eval_pipeline.sources.settings import Sources
from eval_pipeline.suites.settings import SuiteName, SuiteSettings
from eval_pipeline.times import parse_day

if TYPE_CHECKING:
    from eval_pipeline.lake import Lake
    from eval_pipeline.traces.dialects.own import OwnDialects

FILE_NAME = "evals.yaml"


def _day(value: Any) -> date:
    try:
        return parse_day(value)
    except InputError as error:
        raise ValueError(f"is wrong: {str(error).removesuffix('.')}") from None


class Config(Settings):
    lake: Text = "lake"
    """The folder of tables, or `s3://bucket/prefix`."""
    start: Annotated[date, BeforeValidator(_day)] = date(2024, 1, 1)
    """The first daily partition. `score` is not bound by it."""
    lookback_days: Annotated[int, Field(ge=0, le=365)] = 3
    """How far back a sweep goes. Also the silence, of at least a day, after which a reused session id starts anew."""
    schedule: Annotated[str, matching(r"(\S+ +){4}\S+", "should be a cron schedule, such as '0 2 * * *'")] | None = None
    """A cron schedule in UTC, which switches the nightly sweep on."""
    prices: dict[Text, Price] = {}
    """By model, for agents and judges, under exactly the name in the trace. With no price a cost is null."""
    sources: Sources = {}
    """What `sweep` and `backfill` read, by name."""
    dialects: list[Text] = []
    """Functions, each `module:function`, that read your own instrumentation."""
    judge: JudgeSettings | None = None
    """The model for judges, with its limits and budget. Without it, no model is ever called."""
    suites: dict[SuiteName, SuiteSettings] = {}
    """Cases with a target, evaluators and a gate, by name."""
    evaluators: list[Any] | None = None  # checked by the catalogue, which imports the user's code
    """Those of production sessions. If left out, `no_tool_errors` and `no_tool_loops`."""
    monitors: Monitors = {}
    """What is watched from day to day, by name, besides the default monitors."""
    alerts: Destinations = {}
    """Who is told of an alert, by name."""
    metrics: MetricsSettings | None = None
    """Sends daily figures to CloudWatch."""
    live: Live = None
    """Scores today's sessions within minutes of their end."""
    diagnosis: DiagnosisSettings = DiagnosisSettings()
    """Which failures are explained, and when a model is asked."""
    redact: RedactSettings = CREDENTIALS_ONLY
    """What is masked before it is stored. If left out, only credentials."""
    retention_days: Annotated[int, Field(ge=1, le=36500)] | None = None
    """For how long days are kept. If left out, for good."""
    processes: Annotated[int, Field(ge=1, le=256)] | None = None
    """The most processes that map and score on this machine. If left out, one a core, up to 8."""
    cluster: ClusterSettings | None = None
    """Hands the work of `backfill` and `sweep` to other machines."""

    _file: ConfigFile | None = PrivateAttr(None)
    _aws_clients: AwsClients | None = PrivateAttr(None)

    @property
    def path(self) -> Path | None:
        return self._file.path if self._file else None

    @property
    def folder(self) -> Path:
        """What relative paths are relative to."""
        return self._file.path.parent if self._file else Path.cwd()

    @property
    def lake_path(self) -> str:
        return self.lake if "://" in self.lake else str(self.folder / Path(self.lake).expanduser())

    @cached_property
    def policy(self) -> Policy:
        own_facts = (lambda span: self.own_dialects.facts(span)) if self.dialects else None
        return Policy(self.redact, self.retention_days, self.lookback_days, own_facts)

    @cached_property
    def own_dialects(self) -> "OwnDialects":
        from eval_pipeline.traces.dialects.own import load_dialects

        with self.using("dialects"):
            return load_dialects(self.dialects, self.folder)

    def open_lake(self) -> "Lake":
        """The lake, for code that may write to it: what is stored is masked as `redact` says."""
        from eval_pipeline.lake import Lake

        with self.using("redact"):
            return Lake(self.lake_path, self.policy)

    @contextmanager
    def using(self, *path: str | int) -> Iterator[None]:
        """For code that is about to use one section: its variables must be set, and its errors get a line number."""
        try:
            if self._file:
                self._file.require_variables(path)
            yield
        except SettingError as error:
            raise _located(error.under(*path), self._file) from None

    def revealed(self, section: SettingsT, *path: str | int) -> SettingsT:
        """The section at a path, with its secrets looked up. Call it inside `using`, and store nothing of it."""
        values = self._file and self._file.revealed(path, lambda store, name: look_up(store, name, self.aws_client))
        return validate(type(section), values) if values else section

    @property
    def secrets(self) -> list[str]:
        """Those that have been looked up, which no message may repeat."""
        return list(self._file.secrets.values()) if self._file else []

    def aws_client(self, service: str, region: str | None = None) -> Any:
        return (self._aws_clients or default_clients)(service, region)


def load_config(
    path: str | PathLike[str] | None = None,
    lake: str | PathLike[str] | None = None,
    aws_clients: AwsClients | None = None,
) -> Config:
    """The given file, or else `./evals.yaml` if there is one, or else the defaults. Needs no secret and no network."""
    file = ConfigFile(Path(path or FILE_NAME)) if path or Path(FILE_NAME).exists() else None
    # A section with nothing under it, as when all its lines are commented out, is left out.
    values = {key: value for key, value in file.values.items() if value is not None} if file else {}
    if file and file.values.get("redact", False) is None:  # but a bare `redact:` asks for masking
        values["redact"] = True
    if lake is not None:
        values["lake"] = str(lake) if "://" in str(lake) else str(Path(lake).expanduser().absolute())
    try:
        config = validate(Config, values)
    except SettingError as error:
        if file:
            file.require_variables(error.path)
        raise _located(error, file) from None
    config._file, config._aws_clients = file, aws_clients
    if file and lake is None:
        file.require_variables(("lake",))
    return config


def _located(error: SettingError, file: ConfigFile | None) -> InputError:
    return InputError(f"{file.locate(error.path)}: {error}") if file else error
