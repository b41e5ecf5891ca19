"""The keys of a suite."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from eval_pipeline.analysis.gate_settings import GateSettings, PassRule, Share
from eval_pipeline.settings import Settings, Text, Url, matching
from eval_pipeline.shell_command import Command, Seconds
from eval_pipeline.suites.redteam.settings import RedTeamSettings
from eval_pipeline.suites.simulation.settings import (
    Chaos,
    ChaosSettings,
    GenerateSettings,
    SimulatedToolsKey,
    SimulatedUserKey,
)

# It begins the names of its runs.
SuiteName = Annotated[
    Text, matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", "should be a name of letters, digits, _, . and -")
]


class RemoteSettings(Settings):
    spans_from: Text | None = None
    """The source that gets the target's spans. A trajectory in its reply is then ignored."""
    wait: Annotated[float, Field(ge=0, le=3600)] = 120
    """Seconds to wait for those spans, after the last trial."""


class EndpointSettings(RemoteSettings):
    output: Text | None = None
    """Where a JSON reply has the answer, as keys joined by dots. If left out, the usual places are tried."""
    trajectory: Text | None = None
    """Likewise for the tool calls."""
    state: Text | None = None
    """Likewise for the final state."""


class HttpSettings(EndpointSettings):
    type: Literal["http"]
    url: Url
    """Each message is one POST to it. Redirects are not followed."""
    headers: Annotated[dict[Text, Text], Field(repr=False)] = {}
    """Sent with each request."""
    body: Any = {"input": "{input}", "session_id": "{session_id}", "messages": "{messages}"}
    """JSON, in which `{input}`, `{messages}`, `{session_id}`, `{case}` and `{metadata}` are filled in."""


class AgentCoreSettings(EndpointSettings):
    type: Literal["agentcore"]
    arn: Annotated[
        str, matching(r"arn:[\w-]+:bedrock-agentcore:[\w-]+:\d{12}:runtime/\S+", "should be the ARN of a runtime")
    ]
    """The runtime. Each trial has a session of its own there, which is stopped afterwards."""
    qualifier: Text | None = None
    """The runtime's endpoint."""
    profile: Text | None = None
    """The AWS profile."""
    endpoint_url: Url | None = None
    """In place of the region's address."""
    body: Any = {"prompt": "{input}"}
    """The payload, filled in as for `http`."""


class CommandSettings(RemoteSettings):
    type: Literal["command"]
    run: Command
    """Started in the trial's folder for each message, which it reads from standard input."""
    env: Annotated[dict[Text, Text], Field(repr=False)] = {}
    """Variables to add."""


class ShadowSettings(Settings):
    max_deviation: Share = 0.02
    """The gate fails above this share of sessions."""
    min_hours: Annotated[float, Field(ge=0)] = 4
    """The gate is inconclusive unless the sampled sessions span this long."""
    sessions: Annotated[int, Field(ge=1)] = 200
    """The size of the sample."""
    compare: Literal["arguments", "tools"] = "arguments"
    """Whether calls must agree in their `arguments`, or only in the names of their `tools`."""


class SuiteSettings(Settings):
    """What needs your code or files is checked when the suite is used, and by `check`."""

    from_file: Annotated[Text | None, Field(alias="from")] = None
    """Another tool's file, which gives the cases, evaluators and gate that are not given here."""
    target: Any = None
    """The agent: `module:name`, an address, the ARN of a runtime, or a mapping with `type`."""
    cases: Any = None
    """A file, a list of files or of cases, or `module:name` of a list or a function."""
    columns: dict[Text, Text] = {}
    """The column for a field of a case, such as `{input: Frage}`."""
    kind: Literal["capability", "regression"] = "regression"
    """A `capability` suite, unlike a `regression` one, is flagged once it is saturated."""
    trials: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Attempts at each case."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 8
    """Trials in flight."""
    timeout: Seconds = 300
    """Seconds that the agent has for all the turns of a trial."""
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    """Fresh starts of a trial after an outage."""
    setup: Any = None
    """A function that runs before each trial. It may take `case` and `trial`."""
    teardown: Any = None
    """Likewise after each trial, however it ends."""
    state: Any = None
    """A function like `setup` that returns the final state. It runs before `teardown`."""
    driver: Any = None
    """An async function that takes the trial and holds the conversation, with `await trial.send(message)`."""
    agent_version: Text | None = None
    """Recorded with the run, which resumes under no other. If left out, the spans give it."""
    trusted_target: bool = False
    """Your word that each tool outside a Strands agent asks the recording, or has `@simulated_tool`."""
    unrecorded_calls: Literal["fail", "run"] = "fail"
    """With `fail`, a call that is in no recording gets an error. With `run`, the tool or simulator answers."""
    chaos: Chaos = ChaosSettings()
    """Faults to inject, or just their list."""
    simulated_user: SimulatedUserKey = None
    """Has a model play the user. `true` takes the defaults."""
    simulated_tools: SimulatedToolsKey = None
    """Has a model answer in place of a Strands agent's tools. `true` takes the defaults."""
    generate: GenerateSettings | None = None
    """What `generate` writes cases from."""
    evaluators: list[Any] | None = None
    """If left out, the code checks of what the cases expect. `guardrail` is added if a case forbids a tool."""
    passes: PassRule = PassRule()
    """When a trial has passed."""
    gate: GateSettings = GateSettings()
    """What a run must reach."""
    redteam: RedTeamSettings | None = None
    """What `redteam` attacks, and how."""
    shadow: ShadowSettings = ShadowSettings()
    """The sample and the limits of `shadow`."""
    schedule: Annotated[str, matching(r"(\S+ +){4}\S+", "should be a cron schedule, such as '0 3 * * *'")] | None = None
    """A cron schedule in UTC, which switches on the Dagster schedule `nightly_SUITE_suite`."""

    def given(self) -> Mapping[str, Any]:
        """The keys that were set, with their values."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"from_file"}}
