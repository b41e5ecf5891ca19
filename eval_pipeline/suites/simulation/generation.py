"""Generates a file of cases, unless the one that is there was made from the same inputs."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.files import load_cases
from eval_pipeline.config import Config, load_config
from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.models import Spending, total
from eval_pipeline.models.ask import Model
from eval_pipeline.progress import progress
from eval_pipeline.settings import validate
from eval_pipeline.suites.simulation.drafting import Drafter
from eval_pipeline.suites.simulation.generated_file import GeneratedFile
from eval_pipeline.suites.simulation.material import gather
from eval_pipeline.suites.simulation.settings import GenerateSettings
from eval_pipeline.suites.suite import Suite
from eval_pipeline.suites.threads import run_loop

if TYPE_CHECKING:
    import pandas as pd

Location = str | PathLike[str]
_KEYS = {"first": "from", "last": "to"}
_SHAPING = {"count", "topics", "negative_share", "turns", "expect", "max_similarity", "seed"}


@dataclass(frozen=True)
class Generated:
    """What `generate` came to. After a dry run it has no new cases, and its calls, tokens and cost are estimates."""

    path: Path
    n_wanted: int
    cases: list[Case] = field(default_factory=list, repr=False)
    rubric: str | None = None  # a draft, for the `output` judge
    unchanged: bool = False
    n_duplicates: int = 0
    shortfall: str | None = None  # how many cases are missing, and why
    calls: int = 0
    tokens: int | None = 0
    cost_usd: float | None = 0.0

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = (case.model_dump(exclude_defaults=True, exclude={"metadata"}) | case.metadata for case in self.cases)
        return pd.DataFrame(rows)

    def record(self) -> dict[str, Any]:
        rest = {key: value for key, value in vars(self).items() if key not in ("path", "cases")}
        return {"file": str(self.path), "n_cases": len(self.cases)} | rest

    def require(self) -> None:
        if self.shortfall:
            raise IncompleteError(self.shortfall)


def generate(
    suite: str | Suite | None = None,
    *,
    target: Any = None,
    limit: int | None = None,
    budget: float | None = None,
    force: bool = False,
    dry_run: bool = False,
    config: Config | Location | None = None,
    lake: Location | None = None,
    **keys: Any,
) -> Generated:
    """Writes a file of model-generated cases. `keys` take the place of those under the suite's `generate`."""
    chosen, name = _suite(suite, target, config, lake), suite.name if isinstance(suite, Suite) else suite
    chosen.spending = Spending(budget, limit)
    settings = _settings(chosen, keys | ({"agent": True} if target is not None else {}), limit)
    default = f"{chosen.name}.generated.yaml" if name else "generated.yaml"
    file = GeneratedFile(chosen.config.folder / Path(settings.file or default).expanduser())
    material = gather(chosen, settings, file.path)
    if "trajectory" in settings.expect and not material.tools:
        raise InputError("No trajectory can be expected, as none of the inputs names the agent's tools.")
    with chosen.using("generate"):
        own = settings.model
        own = own if own is None or keys.get("model") else chosen.revealed(own, "generate", "model")
        model = Model(chosen.engine, "generation", own)

    inputs = fingerprint(material, settings.model_dump(include=_SHAPING), model.name)
    record, edited = file.record(), file.holds_own_work()
    if not force and record and record.inputs == inputs and (record.complete or edited):
        return Generated(file.path, settings.count, load_cases(file.path), record.rubric, unchanged=True)
    if edited and not force:
        why = "has been edited, and its inputs have changed" if record else "exists, and was not generated"
        raise InputError(f"{file.path} {why}. Name another file, or replace it with --force.")

    drafter = Drafter(model, material, settings)
    if dry_run:
        return Generated(file.path, settings.count, **_spent(drafter.likely_calls()))
    with chosen.engine, progress("Generating cases", settings.count) as advance:
        run_loop(drafter.draft(advance))
    cases, shortfall = drafter.cases, None
    if drafter.missing:
        reasons = " ".join(f"{n:,} missing: {reason}" for reason, n in drafter.missing.most_common(3))
        shortfall = f"Only {len(cases):,} of {settings.count:,} cases were generated. {reasons}"
    if not cases:
        raise IncompleteError(f"{shortfall} No file was written.")
    if not force and file.holds_own_work():
        raise InputError(f"{file.path} was edited meanwhile. Name another file: what was paid for is reused.")
    file.write(cases, model.name, inputs, shortfall is None, drafter.rubric, material.session_ids)
    found = (cases, drafter.rubric, False, drafter.n_duplicates, shortfall)
    return Generated(file.path, settings.count, *found, **_spent(drafter.paid))


def _suite(suite: str | Suite | None, target: Any, config: Config | Location | None, lake: Location | None) -> Suite:
    own = {} if target is None else {"target": target}
    if isinstance(suite, Suite):
        return suite.changed(**own)
    config = config if isinstance(config, Config) else load_config(config, lake)
    return Suite(config=config, **own) if suite is None else Suite.configured(config, suite, **own)


def _settings(suite: Suite, keys: dict[str, Any], limit: int | None) -> GenerateSettings:
    base = suite.settings.generate or GenerateSettings()
    given = {key: getattr(base, key) for key in base.model_fields_set}
    given |= {key: value for key, value in keys.items() if value is not None}
    given |= {"file": str(given["file"])} if given.get("file") else {}
    settings = validate(GenerateSettings, {_KEYS.get(key, key): value for key, value in given.items()})
    if not settings.sessions and (settings.first or settings.last or settings.source):
        raise InputError("`from`, `to` and `source` choose production sessions. Say how many, with `sessions`.")
    if limit == 0:
        raise InputError("The limit must be 1 or more.")
    return settings.model_copy(update={"count": min(settings.count, limit or settings.count)})


def _spent(usages: list[Any]) -> dict[str, Any]:
    if not usages:
        return {}
    whole = total(usages)
    tokens = None if whole.input_tokens is None else whole.input_tokens + (whole.output_tokens or 0)
    return {"calls": len(usages), "tokens": tokens, "cost_usd": whole.cost_usd}
