"""The keys that choose a model and limit its use."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)

from eval_pipeline.settings import Settings, Text, Url, matching

PROVIDERS = ("openai", "anthropic", "bedrock")
_OF_THE_SERVER = {"base_url", "server_name", "api_key", "region", "batch_role", "batch_folder"}
_OF_ANY_MODEL = {"concurrency", "timeout", "max_tokens"}
_REPLY_LIMITS = {"max_tokens", "max_completion_tokens", "maxTokens"}


def _without_a_limit(parameters: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """A budget counts on the limit that the engine sends."""
    nested = parameters.get("inferenceConfig")
    if found := _REPLY_LIMITS & {*parameters, *(nested if isinstance(nested, dict) else ())}:
        raise ValueError(f"cannot hold {found.pop()}: set `max_tokens` beside `model`")
    return parameters


class ModelSettings(Settings):
    model: Annotated[
        str,
        matching(
            r"[\w./-]+:\S.*|\$\{.+",
            "should be openai:MODEL (for any OpenAI-compatible server), anthropic:MODEL, bedrock:MODEL, "
            "or module:factory for a Strands Model",
        ),
    ]
    """`openai:MODEL`, `anthropic:MODEL`, `bedrock:MODEL`, or `module:factory` for a Strands `Model`."""
    base_url: Url | None = None
    """The server, if it is not the provider's own or the one in its usual variable."""
    server_name: Text | None = None
    """Stands for `base_url` in the keys of verdicts: the old address keeps them after a move, a new name asks anew."""
    api_key: SecretStr | None = None
    """The key, if it is not in the provider's usual variable."""
    region: Annotated[str, matching(r"[a-z0-9-]+|\$\{.+", "should be an AWS Region, such as us-east-1")] | None = None
    """Bedrock's Region, if it is not `$AWS_REGION`."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] = 16
    """The most calls in flight."""
    requests_per_minute: PositiveFloat | None = None
    """The most calls of one command, spread evenly."""
    tokens_per_minute: PositiveFloat | None = None
    """The most input and output tokens of one command, spread evenly."""
    timeout: PositiveFloat = 120
    """Seconds for one attempt."""
    max_tokens: PositiveInt = 4096
    """The limit on a reply. Bedrock's quota and the budget reserve it, so lower it for a model that does not reason."""
    context_tokens: PositiveInt | None = None
    """The size of the context. Set it for a server that cuts long prompts silently, as Ollama does."""
    structured_output: bool = True
    """Whether the provider enforces a reply's schema. Otherwise it is asked for in words."""
    cache_markers: bool | None = None
    """Whether prefixes are marked for the cache. Unless given: for Claude, Nova, and gpt-5.6 and later at OpenAI."""
    parameters: Annotated[dict[str, JsonValue], AfterValidator(_without_a_limit)] = {}
    """Added to each request, such as `{temperature: 0}` or, on Bedrock, `{inferenceConfig: {temperature: 0}}`."""
    batch_role: str | None = None
    """For batches on Bedrock: the ARN of a role with which it may read and write in `batch_folder`."""
    batch_folder: Annotated[str, matching(r"s3://[^/\s]+\S*|\$\{.+", "should be s3://BUCKET/PREFIX")] | None = None
    """For batches on Bedrock: where their requests and replies are kept, as `s3://BUCKET/PREFIX`."""

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def model_id(self) -> str:
        return self.model.partition(":")[2]

    def is_served_with(self, judge: "ModelSettings") -> bool:
        return self.provider == judge.provider and self.base_url in (None, judge.base_url)

    def over(self, judge: "ModelSettings | None") -> "ModelSettings":
        """These settings, with the judge's for those left out. A key never goes to another server than its own."""
        if judge is None:
            return self
        inherited = set(_OF_ANY_MODEL)
        if self.is_served_with(judge):
            inherited |= set(ModelSettings.model_fields) if self.model == judge.model else _OF_THE_SERVER
        update = {name: getattr(judge, name) for name in inherited - self.model_fields_set}
        if self.provider == judge.provider and not self.is_served_with(judge) and self.api_key is None:
            update["api_key"] = SecretStr("")  # the provider's usual variable holds the key of the judge's server
        return self.model_copy(update=update)


def _named(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


# The type of a `model` setting elsewhere in the configuration: a model's name, or a mapping of its keys.
ModelChoice = Annotated[ModelSettings, BeforeValidator(_named)]


class JudgeSettings(ModelSettings):
    sample: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The share of production sessions that are judged, by a stable hash. A larger sample holds every smaller one."""
    budget_usd: NonNegativeFloat | None = None
    """The most that a UTC day may cost, over all commands on this lake."""
    batch: bool = False
    """Whether backfills go through the provider's batch API, at half price."""
    batch_size: Annotated[int, Field(ge=1, le=50_000)] = 10_000
    """The most requests in one batch."""
