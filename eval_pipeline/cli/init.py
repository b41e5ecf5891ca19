import shlex
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, Lake
from eval_pipeline.cli.output import note
from eval_pipeline.errors import InputError
from eval_pipeline.times import today

_CHECKS = '''"""Your own evaluators. To use this one, add `- my_checks:answer_is_brief` to evals.yaml."""

from eval_pipeline import Score, Turn, evaluator, not_applicable


@evaluator
def answer_is_brief(turn: Turn, max_words: int = 200) -> bool | Score:
    if turn.output is None:
        return not_applicable("The trace holds no answer.")
    return len(turn.output.split()) <= max_words
'''


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the project.")] = Path(),
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Start an empty project. No file is overwritten."""
    if (folder / "evals.yaml").exists():
        raise InputError(f"{folder / 'evals.yaml'} exists already. Edit it, or give another folder.")
    template = (files("eval_pipeline.cli") / "evals.yaml").read_text()
    write_project(
        folder, {"evals.yaml": template.replace("START", str(today() - timedelta(days=365))), "my_checks.py": _CHECKS}
    )
    note(f"Wrote {folder / 'evals.yaml'}. Name a source in it, or put trace files in {folder / 'traces'}/. Then:")
    steps = [
        "eval-pipeline check",
        "eval-pipeline sweep          # yesterday",
        "eval-pipeline score traces/  # or files of any day",
    ]
    if folder.resolve() != Path.cwd():
        steps.insert(0, f"cd {shlex.quote(str(folder))}")
    note("\n".join(f"  {step}" for step in steps), "bold")


def write_project(folder: Path, contents: dict[str, str]) -> None:
    try:
        (folder / "traces").mkdir(parents=True, exist_ok=True)
        for name, content in (contents | {".gitignore": "lake/\ntraces/\n__pycache__/\n"}).items():
            if not (folder / name).exists():
                (folder / name).write_text(content)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Give another folder.") from None
