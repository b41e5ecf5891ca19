"""A rule with its verdict, and what several rules come to. Gates and A/B tests share them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from eval_pipeline.lake.summary import TOLERANCE

Verdict = Literal["pass", "fail", "inconclusive"]
_EXIT_CODES: dict[Verdict, int] = {"fail": 1, "inconclusive": 3, "pass": 0}  # the worst first


class Rule(NamedTuple):
    rule: str
    verdict: Verdict
    reason: str
    value: float | None = None
    bar: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    n_cases: int | None = None
    coverage: float | None = None


@dataclass(frozen=True)
class Ruling:
    """True only if the verdict is "pass"."""

    rules: list[Rule]

    @property
    def verdict(self) -> Verdict:
        return self._deciding.verdict

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    @property
    def decided_by(self) -> str | None:
        return None if self else self._deciding.rule

    @property
    def reason(self) -> str:
        return "Every rule is met." if self else f"{self.decided_by}: {self._deciding.reason}"

    @property
    def _deciding(self) -> Rule:
        return min(self.rules, key=lambda rule: list(_EXIT_CODES).index(rule.verdict))

    def __bool__(self) -> bool:
        return self.verdict == "pass"


def percent(share: float, bar: float | None = None) -> str:
    """With enough digits to tell it from a bar that it is near."""
    near = bar is not None and TOLERANCE < abs(share - bar) < 0.001
    return f"{round(100 * share, 4 if near else 1):g}%"


def points(difference: float) -> str:
    return f"{100 * difference:.1f} points"
