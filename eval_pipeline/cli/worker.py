from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, load
from eval_pipeline.cli.output import note
from eval_pipeline.errors import InputError


def worker(
    processes: Annotated[
        int | None,
        typer.Option(min=1, max=256, metavar="N", help="Shares to work on at once. By default one a core, up to 8."),
    ] = None,
    config: Config = None,
) -> None:
    """Work on the backfills of the configured `cluster`, until stopped."""
    settings = load(config, None)
    if settings.cluster is None:
        raise InputError("A worker needs the configuration's `cluster` section, with its `broker` and `database`.")

    from eval_pipeline.fan_out.processes import n_processes
    from eval_pipeline.resources.instance import require_shared_lake, shared_instance

    require_shared_lake(settings)
    with shared_instance(settings):  # a wrong address is refused now, and not with the first share
        from eval_pipeline.resources.cluster import serve

    count = processes or n_processes(settings)
    note(f"Taking up to {count} shares at once. Ctrl-C stops when they are done, and a second one at once.")
    serve(settings, count)
