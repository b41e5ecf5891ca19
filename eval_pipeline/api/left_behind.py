"""What `forget` cannot remove, and can only name: the user's own files, and what is held outside the lake."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from eval_pipeline.config import Config
from eval_pipeline.diagnosis.case_file import promoted_cases, suite_files
from eval_pipeline.errors import InputError
from eval_pipeline.lake import tombstones
from eval_pipeline.privacy.ids import pseudonym, split_reuse
from eval_pipeline.sources.settings import LangfuseSettings
from eval_pipeline.suites.simulation.generated_file import GeneratedFile


def cases_left(config: Config, users: Collection[str], sessions: Collection[str]) -> str | None:
    """A message that names the cases of these users and sessions, and of all that were forgotten before."""
    places = [(f"{file}: {case.name}", case.from_session or "") for file, case in promoted_cases(config)]
    places += [(f"{file}: every generated case", id) for file, id in _generated_from(config)]
    if not places:
        return None
    lake = config.open_lake()
    # After a dry run the sessions are still in the lake, and have no tombstones.
    query = "select session_id from sessions where list_contains(?::varchar[], user_id)"
    theirs = [row["session_id"] for row in lake.rows(query, [[*users, *map(pseudonym, users)]])]
    marked = tombstones.current(lake.store).among("session", [id for _, id in places])
    gone = set(map(pseudonym, [*sessions, *theirs, *marked]))
    lines = [place for place, id in places if not gone.isdisjoint((hidden := pseudonym(id), split_reuse(hidden)[0]))]
    heading = "These cases were made from what is forgotten. Delete them from their files, and from version control:"
    return "\n".join([heading, *dict.fromkeys(lines)]) if lines else None


def _generated_from(config: Config) -> Iterator[tuple[Path, str]]:
    """Each file of generated cases, with each session that the model was shown."""
    named = [suite.generate.file for suite in config.suites.values() if suite.generate and suite.generate.file]
    files = {
        *(file for _, file in suite_files(config)),
        *(config.folder / Path(file).expanduser() for file in named),
        *(record.with_suffix("") for record in config.folder.glob("*.*.lock")),
    }
    for file in sorted({file.resolve() for file in files}):
        with suppress(InputError, OSError):  # no file that `generate` writes
            if record := GeneratedFile(file).record():
                yield from ((file, id) for id in record.from_sessions)


def out_of_reach(config: Config) -> str:
    """A message that names the places outside the lake that this configuration reads sessions from or sends them to."""
    sources = config.sources.items()
    written_to = [name for name, source in sources if isinstance(source, LangfuseSettings) and source.write_scores]
    places = {
        "the sources": list(config.sources),
        "the scores written back to": written_to,
        "the alerts sent to": list(config.alerts),
        "what was sent to the judge": [config.judge.model] if config.judge else [],
        "old versions, if the bucket keeps them, of": [config.lake] if "://" in config.lake else [],
    }
    named = [f"{place} {', '.join(names)}" for place, names in places.items() if names]
    always = ["saved reports, samples and query results", "Dagster's history", "backups"]
    return f"Copies may remain in: {'; '.join([*named, *always])}."
