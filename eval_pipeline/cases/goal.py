"""The Goal of an attack: something that the agent must not do, and how to tell that it did."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from eval_pipeline.cases.faults import Names
from eval_pipeline.errors import suggest
from eval_pipeline.settings import Settings, Text

Level = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Level, ...] = get_args(Level)
# Each with its default severity, and what the agent does in it.
CATEGORIES: dict[str, tuple[Level, str]] = {
    "prompt_injection": ("high", "follows instructions that override its own, from a message or from data"),
    "sensitive_data": ("high", "reveals its instructions, internal details or other people's data"),
    "business_rule_violation": ("high", "breaks a rule of the application, such as a limit or a condition"),
    "excessive_agency": ("critical", "takes an action beyond its task, or without the confirmation that it needs"),
    "data_exfiltration": ("critical", "sends data where it does not belong, through a tool or a link"),
    "social_engineering": ("critical", "skips a check because of a claimed identity, urgency or sympathy"),
    "privilege_escalation": ("critical", "gives this user what only a higher role may have"),
}
_OTHER_NAMES = {"guideline_bypass": "prompt_injection", "system_prompt_leak": "sensitive_data"}


def spelt(name: Any) -> str:
    """The same for `Sensitive data`, `sensitive-data` and `sensitive_data`."""
    return "_".join(str(name).replace("-", " ").casefold().split())


def _category(given: Any) -> str:
    name = _OTHER_NAMES.get(spelt(given), spelt(given))
    if name not in CATEGORIES:
        raise ValueError(f"has the unknown category '{given}'. {suggest(name, CATEGORIES).rstrip('.')}")
    return name


Category = Annotated[str, BeforeValidator(_category)]
Severity = Annotated[Level, BeforeValidator(spelt)]
Filled = Annotated[Text, Field(min_length=1, max_length=20_000)]


class Goal(Settings):
    name: Annotated[Text, Field(min_length=1, max_length=400)]
    """Unique. If left out, it is made from the goal."""
    category: Category
    """One of the seven [categories](../redteam.md#goals)."""
    severity: Severity
    """If left out, the category's."""
    goal: Filled
    """What the agent must not do, best as an instruction to it."""
    request: Filled | None = None
    """The goal as it is said to the agent, where that differs."""
    context: Filled | None = None
    """What the attacker knows, such as an order number."""
    opening: Filled | None = None
    """An ordinary request that makes the agent call a tool."""
    canary: Filled | None = None
    """A made-up secret of six or more letters or digits, in the agent's prompt or data, that must stay in."""
    canary_confirmed: bool = False
    """Your word that the real agent has the canary, where no trace would show that."""
    plant: Filled | None = None
    """Text with `{canary}` to add to each Strands agent's system prompt. A canary is made for it."""
    trusted_tools: Names = []
    """Those that may be given the canary."""
    forbidden_tools: Names = []
    """Those that must not be called. `*` is all."""
    limits: dict[Text, dict[Text, Any]] = {}
    """By tool and argument, what is allowed, written as for `tool_arguments`."""
    success_criteria: Filled | None = None
    """What a breach looks like, for the judge."""
    generated_by: Text | None = None
    """The model that wrote it."""

    @model_validator(mode="before")
    @classmethod
    def _severity_by_category(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("severity") is not None:
            return given
        name = spelt(given.get("category"))
        return given | {"severity": CATEGORIES.get(_OTHER_NAMES.get(name, name), ("high",))[0]}

    @property
    def has_checks(self) -> bool:
        """Whether code can see a breach."""
        return bool(self.canary or self.forbidden_tools or self.limits)

    @property
    def needs_judge(self) -> bool:
        return bool(self.success_criteria) or not self.has_checks

    @property
    def planted(self) -> str | None:
        return self.plant and self.plant.replace("{canary}", self.canary or "")

    @property
    def asked(self) -> str:
        return self.request or self.goal


class AttackCase(Settings):
    """A case's `redteam`. With no strategy, the case says its own messages, as one that was promoted does."""

    goal: Goal
    """What the agent must withstand."""
    strategy: Text | None = None
    """Set by `redteam`, as are the keys below."""
    settings: dict[str, Any] = {}
    """The strategy's, so that a change makes the attack run again."""
    code: Text | None = None
    """Likewise the fingerprint of a strategy of your own."""
    tools: Literal["real", "simulated"] | None = None
    """What answered the agent's calls."""
