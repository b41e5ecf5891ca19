"""The command `redteam`, for Python."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from eval_pipeline.config import Config, load_config
from eval_pipeline.suites.redteam.goal_files import SHIPPED
from eval_pipeline.suites.redteam.report import RedTeamResult
from eval_pipeline.suites.request import build_run
from eval_pipeline.suites.suite import Suite
from eval_pipeline.values import listed

if TYPE_CHECKING:
    import pandas as pd

Location = str | PathLike[str]


@overload
def redteam(suite: str | Suite, name: str | None = None, *, dry_run: Literal[True], **more: Any) -> "pd.DataFrame": ...
@overload
def redteam(suite: str | Suite, name: str | None = None, **more: Any) -> RedTeamResult: ...
def redteam(
    suite: str | Suite,
    name: str | None = None,
    *,
    dry_run: bool = False,
    lake: Location | None = None,
    config: Config | Location | None = None,
    **more: Any,
) -> Any:
    """Attacks a suite's target. `more` are the command's options, and any keys of the suite's `redteam`.

    A suite of the configuration is run through Dagster, as the command runs it. A `Suite` is run directly.
    """
    if more.get("goals") is not None:
        more["goals"] = from_here(more["goals"])
    if isinstance(suite, Suite):
        config = suite.config
    elif not isinstance(config, Config):
        config = load_config(config, lake)
    if isinstance(suite, str) and not dry_run:
        from eval_pipeline.launch_suite import launch_suite  # Dagster is slow to import

        return launch_suite(config, suite, name, redteam=True, **more)
    run = build_run(config, suite, name, redteam=True, only_checking=dry_run, **more)
    if dry_run:
        import pandas as pd

        return pd.DataFrame([run.preview()])
    return run.complete()


def from_here(goals: Any) -> Sequence[Any]:
    """A file that is named in a call, unlike one in the configuration, is looked for in the working folder."""
    return [
        str(Path(each).expanduser().absolute()) if isinstance(each, str | PathLike) and each != SHIPPED else each
        for each in (goals.to_dict("records") if hasattr(goals, "to_dict") else listed(goals))
    ]
