"""The commands `run` and `shadow`, for Python."""

from datetime import date
from os import PathLike
from typing import TYPE_CHECKING

from eval_pipeline.config import load_config

if TYPE_CHECKING:
    from eval_pipeline.suites.result import RunResult

Location = str | PathLike[str]


def run(
    suite: str,
    name: str | None = None,
    *,
    trials: int | None = None,
    limit: int | None = None,
    rescore: bool = False,
    target: str | None = None,
    concurrency: int | None = None,
    agent_version: str | None = None,
    baseline: str | None = None,
    budget: float | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "RunResult":
    """Runs a suite of the configuration, as the command does. For a suite that is written in Python, see `Suite`."""
    from eval_pipeline.launch_suite import launch_suite  # Dagster is slow to import

    overrides = {"target": target, "concurrency": concurrency, "agent_version": agent_version, "baseline": baseline}
    return launch_suite(
        load_config(config, lake), suite, name, trials=trials, limit=limit, rescore=rescore, budget=budget, **overrides
    )


def shadow(
    suite: str,
    name: str | None = None,
    *,
    first: date | str | None = None,
    last: date | str | None = None,
    source: str | None = None,
    limit: int | None = None,
    max_deviation: float | None = None,
    min_hours: float | None = None,
    target: str | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "RunResult":
    """Replays sampled production sessions against a suite's target, whose tools answer from the recording."""
    from eval_pipeline.launch_suite import launch_suite

    window = {"first": first and str(first), "last": last and str(last), "source": source, "limit": limit}
    limits = {"max_deviation": max_deviation, "min_hours": min_hours}
    return launch_suite(load_config(config, lake), suite, name, shadow=True, target=target, **window, **limits)
