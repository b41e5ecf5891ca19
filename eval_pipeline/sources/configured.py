"""Sources from a configuration, or from the paths that are given to `score`."""

import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from eval_pipeline.config import FILE_NAME, Config
from eval_pipeline.errors import InputError
from eval_pipeline.settings import SettingError
from eval_pipeline.sources.files import Files, Location, is_under, locate
from eval_pipeline.sources.remote import Remote
from eval_pipeline.sources.settings import FilesSettings

Source = Files | Remote
# The source of files that are given to `score` and lie under no configured source.
LOOSE_FILES = "files"


def configured_sources(config: Config, workers: int = 1) -> dict[str, Source]:
    """Refuses a wrong configuration. Needs no network. The `workers` that read at once share each rate limit."""
    if not config.sources:
        where = f"{config.path} has no `sources`" if config.path else f"There is no {FILE_NAME} here"
        raise InputError(f"{where}. Run `eval-pipeline init`, or score files with `eval-pipeline score PATH`.")
    sources: dict[str, Source] = {}
    for name, settings in config.sources.items():
        with config.using("sources", name):
            if not isinstance(settings, FilesSettings):
                sources[name] = Remote(config, name, workers)
                continue
            path = _real(settings.path, config.folder)
            if isinstance(path, Path) and not path.exists():
                raise SettingError(f"{path} does not exist. Create it, or correct the source's `path`.", "path")
            skip = frozenset({_real(config.lake_path)})
            sources[name] = Files([path], skip, settings.filters, aws_clients=config.aws_client)
    return sources


def given_sources(config: Config, paths: Sequence[str | os.PathLike[str]], day: date | None) -> dict[str, Source]:
    """A file under a configured source keeps that source's name, so that `score` and `sweep` agree."""
    roots = {
        name: _real(settings.path, config.folder)
        for name, settings in sorted(config.sources.items())
        if isinstance(settings, FilesSettings)
    }
    by_source: defaultdict[str, list[Location]] = defaultdict(list)
    for path in paths:
        real = _real(path)
        by_source[next((name for name in roots if is_under(real, roots[name])), LOOSE_FILES)].append(locate(path))
        for name, root in roots.items():
            if is_under(root, real) and (isinstance(root, str) or root.exists()):
                by_source[name].append(root)
    skip = frozenset({_real(config.lake_path), *roots.values()})
    return {name: Files(files, skip, day=day, aws_clients=config.aws_client) for name, files in by_source.items()}


def _real(path: str | os.PathLike[str], folder: Path = Path()) -> Location:
    location = locate(path, folder)
    return location.resolve() if isinstance(location, Path) else location
