"""The kinds of source. To add one, write its `Backend`, and a class of settings here whose `connect` makes it.

Each backend is imported in `connect`, so that a project pays only for the clients that it uses.
"""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat

from eval_pipeline.errors import suggest
from eval_pipeline.settings import SettingError, Settings, Text, Url, matching, validate

if TYPE_CHECKING:
    from eval_pipeline.config import Config
    from eval_pipeline.retry import Patience
    from eval_pipeline.sources import Backend


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Filled = Annotated[Text, matching(r"(?s).*\S.*", "should not be empty")]
OneOrMore = Annotated[tuple[Filled, ...], BeforeValidator(_as_list)]
CONDUCT = "conduct"  # marks a key that says how a source is talked to, and not what it holds
KINDS: dict[str, type["SourceSettings"]] = {}  # by `type`


class SourceSettings(Settings):
    kind: ClassVar[str]  # a subclass that sets it is listed in KINDS

    type: str
    """The kind of source, or a function of your own as `module:function`."""
    environment: OneOrMore = ()
    """Keeps the traces of any of these environments."""
    service: OneOrMore = ()
    """Keeps the traces of any of these services."""
    user: OneOrMore = ()
    """Keeps the traces of any of these users."""
    tags: OneOrMore = ()
    """Keeps the traces that have all of these tags."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    def filters(self) -> dict[str, list[str]]:
        names = ("environment", "service", "user", "tags")
        return {name: sorted(values) for name in names if (values := getattr(self, name))}

    @property
    def place(self) -> object:
        """What decides which spans the source holds. When it changes, days are read again."""
        conduct = {name for name, field in self.__class__.model_fields.items() if CONDUCT in field.metadata}
        return self.model_dump(exclude={*conduct, *self.filters})

    @property
    def secrets(self) -> list[str]:
        """Values that no message may repeat."""
        hidden = (name for name, field in self.__class__.model_fields.items() if not field.repr)
        return [value for name in hidden if (value := getattr(self, name))]

    def connect(self, config: "Config", patience: "Patience") -> "Backend":
        """What reads this source by time window. Each of its requests is to go through `patience`."""
        raise NotImplementedError


class FilesSettings(SourceSettings):
    kind = "files"

    path: Filled
    """A trace file or a folder of them, on disk or as `s3://bucket/prefix`."""


class ServiceSettings(SourceSettings):
    patience: Annotated[NonNegativeFloat, CONDUCT] = 300
    """Seconds for which an outage is waited out."""
    requests_per_minute: Annotated[PositiveFloat | None, CONDUCT] = None
    """The most requests, spread evenly, of all the processes of one command."""


class HttpSettings(ServiceSettings):
    url: Url
    """The server."""
    verify: Annotated[bool | str, CONDUCT] = Field(True, union_mode="left_to_right")
    """Whether the server's certificate is checked, or the PEM file of your own authority."""
    timeout: Annotated[PositiveFloat, CONDUCT] = 60
    """Seconds of silence after which an attempt has failed."""


class LangfuseSettings(HttpSettings):
    kind = "langfuse"

    public_key: Filled = Field(repr=False)
    """The project's public key."""
    secret_key: Annotated[Filled, CONDUCT] = Field(repr=False)
    """The project's secret key."""
    write_scores: Annotated[bool, CONDUCT] = False
    """Whether our scores are written back."""
    feedback: Annotated[bool | OneOrMore, CONDUCT] = Field(False, union_mode="left_to_right")
    """Whether scores sent through Langfuse's API are read as end users' feedback, or the names of those that are."""

    def connect(self, config: "Config", patience: "Patience") -> "Backend":
        from eval_pipeline.sources.langfuse import Langfuse

        return Langfuse(self, config.folder, patience)


class OpenSearchSettings(HttpSettings):
    kind = "opensearch"

    index: Annotated[OneOrMore, Field(min_length=1)] = ("otel-v1-apm-span-*",)
    """Patterns, aliases or names. The Collector's exporter writes `ss4o_traces-*`."""
    username: Annotated[Text | None, CONDUCT] = None
    """For basic authentication."""
    password: Annotated[Text | None, CONDUCT] = Field(None, repr=False)
    """For basic authentication."""
    sigv4: Annotated[Literal["es", "aoss"] | None, CONDUCT] = None
    """Signs with the usual AWS credentials: `es` for Amazon OpenSearch Service, `aoss` for Serverless."""
    region: Text | None = None
    """The Region to sign for, if it is not the one in `url` or `$AWS_REGION`."""
    slices: Annotated[Annotated[int, Field(ge=1, le=64)] | None, CONDUCT] = None
    """Searches in flight: unless given, 2, or 1 on Serverless."""

    def connect(self, config: "Config", patience: "Patience") -> "Backend":
        from eval_pipeline.sources.opensearch import OpenSearch

        return OpenSearch(self, config.folder, patience)


class CloudWatchSettings(ServiceSettings):
    kind = "cloudwatch"

    log_group: Annotated[OneOrMore, Field(min_length=1)]
    """The names or ARNs of the agent's log groups."""
    spans_group: Filled | None = "aws/spans"
    """The group that all services share, or `null` to skip it. The usual one need not exist."""
    region: Text | None = None
    """The Region, if it is not the one in an ARN or `$AWS_REGION`."""
    unmask: bool = False
    """Whether to read what a data protection policy masks, which needs `logs:Unmask`."""
    slices: Annotated[int, Field(ge=1, le=24), CONDUCT] = 4
    """Requests in flight, each for its own part of a day."""

    def connect(self, config: "Config", patience: "Patience") -> "Backend":
        from eval_pipeline.sources.cloudwatch import CloudWatch

        return CloudWatch(self, config.aws_client, patience)


class FunctionSettings(SourceSettings):
    """`type` names the function, and the other keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    @property
    def secrets(self) -> list[str]:
        return [value for value in (self.model_extra or {}).values() if isinstance(value, str) and len(value) >= 8]

    def connect(self, config: "Config", patience: "Patience") -> "Backend":
        from eval_pipeline.sources.function import Function

        return Function(self, config.folder)


def _source(entry: Any) -> SourceSettings:
    if isinstance(entry, SourceSettings):
        return entry
    values = {"type": entry} if isinstance(entry, str) and ":" in entry and "/" not in entry else entry
    if not isinstance(values, dict):
        raise SettingError("a source should be a mapping, such as {type: files, path: traces/}.")
    if not isinstance(kind := values.get("type"), str):
        raise SettingError(f"'type' is required: {', '.join(KINDS)}, or your own module:function.", "type")
    if ":" not in kind and kind.lower() not in KINDS:
        raise SettingError(f"unknown type of source '{kind}'. {suggest(kind, KINDS)}", "type")
    return validate(KINDS.get(kind.lower(), FunctionSettings), values)


def _each_source(entries: dict[str, Any]) -> dict[str, SourceSettings]:
    sources = {}
    for name, entry in entries.items():
        try:
            sources[name] = _source(entry)
        except SettingError as error:
            raise error.under("sources", name) from None
    return sources


# A source's name becomes a folder's name.
SourceName = Annotated[Text, matching(r"[A-Za-z0-9][\w.-]{0,63}", "should be a name of letters, digits, _, . and -")]
Sources = Annotated[dict[SourceName, Any], AfterValidator(_each_source)]
