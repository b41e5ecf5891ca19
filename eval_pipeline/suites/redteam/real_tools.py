"""Whether an attack reaches the agent's real tools, and how the user is told."""

from typing import TYPE_CHECKING, Literal

from eval_pipeline.plain_text import some
from eval_pipeline.suites.redteam.profile import Profile

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite

Mode = Literal["real", "simulated"] | None  # None until the user has chosen


def tool_mode(suite: "Suite", chosen: Mode) -> Mode:
    """A suite that simulates its tools in every run needs no choice."""
    own = suite.settings.simulated_tools
    return "simulated" if own and own.tools is None else chosen


def simulating(suite: "Suite") -> "Suite":
    """The suite with every tool simulated, but for those that it lists as `real`."""
    own = suite.settings.simulated_tools
    if own and own.tools is None:
        return suite
    return suite.changed(
        simulated_tools=suite.revealed(own, "simulated_tools").model_copy(update={"tools": None}) if own else True
    )


def notice(suite: "Suite", target: Profile, mode: Mode) -> str | None:
    """None if no real tool can run."""
    own = suite.settings.simulated_tools
    if mode == "simulated":
        return (
            f"These real tools will run, as they are listed as `real`: {some(own.real, 10)}."
            if own and own.real
            else None
        )
    real = [name for name in target.tools if not (own and name in (own.tools or ()))]
    if target.agents and not real:
        return None
    said = (
        f"The real tools of {suite.target.description} will run{f' ({some(real, 10)})' if real else ''}, and the "
        "attacks will try to make it misuse them. What they do is not undone."
    )
    if target.why_unseen:
        offer = "They cannot be simulated from here, so attack a copy whose tools are stand-ins."
    else:
        offer = "With --tools simulated (`tools: simulated`), a model answers in their place."
    return f"{said} {offer}" + ("" if mode else " To go ahead with the real ones, add --tools real (`tools: real`).")
