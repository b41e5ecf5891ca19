"""How other kinds of case join a run: by changing the list of cases, and by taking part in each trial."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from eval_pipeline.cases.case import Case

if TYPE_CHECKING:
    from eval_pipeline.lake.runs import RunFiles
    from eval_pipeline.models import Usage
    from eval_pipeline.suites.trial import Trial


class Extension:
    """Override what is needed. It is entered once for a run, in the trials' event loop."""

    def expand(self, cases: list[Case]) -> list[Case]:
        """The cases to run. What a trial depends on belongs in its case, so that a change makes it run again."""
        return cases

    def evaluators(self, cases: list[Case]) -> list[Any]:
        """Entries that the suite's evaluators should include. One whose name is there already is left out."""
        return []

    def likely_calls(self, cases: Sequence[Case]) -> "list[Usage]":
        """For a dry run: the model calls that it would make in one trial of each of these."""
        return []

    def summarise(self, files: "RunFiles") -> None:
        """Each time the run has been scored: the place to write a table of the whole run."""

    async def prepare(self, trial: "Trial") -> None:
        """Before each attempt's set-up: the place to add hooks, state or a driver."""

    async def finish(self, trial: "Trial", error: Exception | None) -> None:
        """After each attempt, however it ended: the place to add rows."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
