from eval_pipeline.cli.options import Config, Format, Lake, Output, load
from eval_pipeline.cli.output import print_rows
from eval_pipeline.cli.run import check_suites
from eval_pipeline.errors import InputError


def check(format: Output = Format.table, config: Config = None, lake: Lake = None) -> None:
    """Check the configuration, the sources and the judge. Nothing is written or paid for."""
    from eval_pipeline.diagnosis.check import check_diagnosis
    from eval_pipeline.monitors.watch import Watch
    from eval_pipeline.pipeline import Pipeline

    settings = load(config, lake)
    pipeline = Pipeline(settings)
    root = pipeline.lake.store.root
    rows = [
        ("configuration", str(settings.path or "none: the defaults apply")),
        ("lake", f"{root}{'' if pipeline.lake.store.exists() else ' (to be created)'}"),
        ("evaluators", ", ".join(pipeline.evaluator_names)),
    ]
    if settings.dialects and settings.own_dialects is not None:
        rows.append(("dialects", ", ".join(settings.dialects)))
    if settings.sources:
        rows += [(f"source {name}", source.check()) for name, source in pipeline.sources().items()]
    rows += [("judge", said) for said in pipeline.scorer.check(settings, pipeline.lake.store)]
    rows += Watch(pipeline).check()
    rows += check_diagnosis(pipeline)
    suites, problems = check_suites(settings)
    print_rows(("checked", "result"), [*rows, *suites], format)
    if problems:
        raise InputError("\n".join(problems))
