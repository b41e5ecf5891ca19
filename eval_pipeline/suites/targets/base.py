"""What every kind of target offers."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from eval_pipeline.suites.reply import Reply

if TYPE_CHECKING:
    from eval_pipeline.suites.trial import Trial


class Target:
    """It is entered once for a run, and keeps what belongs to one trial in `trial.conversation`."""

    description: str  # for people, and free of secrets
    remote = True  # its tools run where no hook reaches
    hands_over_agent = False  # it is a Strands agent, or only makes one, so it does no work where no hook reaches
    one_at_a_time = False
    spans_from: str | None = None  # the source to fetch its spans from
    wait = 0.0

    def identity(self) -> object:
        """What, beside its code, must be the same for a run to be resumed."""
        raise NotImplementedError

    @cached_property
    def code(self) -> dict[Path, str]:
        """Its source by file, as far as that can be seen."""
        return {}

    async def send(self, trial: "Trial", message: Any) -> Reply:
        raise NotImplementedError

    async def end(self, trial: "Trial") -> None:
        """Releases what the trial's conversation holds."""

    def state(self, trial: "Trial") -> Any:
        """The state that the agent itself keeps, if it can be seen."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass
