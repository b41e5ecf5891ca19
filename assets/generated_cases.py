"""The asset of a suite's generated cases. It is in no schedule's job, as new cases should be read before they gate."""

import dagster as dg

from eval_pipeline.config import Config
from eval_pipeline.resources import ProjectResource

GENERATED_CASES = "generated_cases"


def generated_cases_assets(settings: Config) -> list[dg.AssetsDefinition]:
    """None unless a suite has the key `generate`. Its partitions are those of `cases`."""
    suites = list(settings.suites)

    @dg.asset(name=GENERATED_CASES, partitions_def=dg.StaticPartitionsDefinition(suites), group_name="suites")
    def generated_cases(context: dg.AssetExecutionContext, project: ProjectResource) -> dg.MaterializeResult[None]:
        """A file of model-generated cases, which is written again only when its inputs change."""
        from eval_pipeline.suites.simulation.generation import generate

        config = project.pipeline().config
        if config.suites[context.partition_key].generate is None:
            return dg.MaterializeResult(metadata={"n_cases": 0})
        made = generate(context.partition_key, config=config)
        made.require()
        return dg.MaterializeResult(metadata={key: value for key, value in made.record().items() if value is not None})

    return [generated_cases] if any(each.generate for each in settings.suites.values()) else []
