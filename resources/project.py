import dagster as dg
from pydantic import Field, PrivateAttr

from eval_pipeline.config import Config, load_config
from eval_pipeline.models import Spending
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.resources.aws import AwsResource
from eval_pipeline.resources.instance import require_extra
from eval_pipeline.resources.lake import LakeResource


class ProjectResource(dg.ConfigurableResource[None]):
    """The configured sources, evaluators and judge. The file is read anew by each run, so edits need no reload."""

    lake: LakeResource
    aws: AwsResource
    config_path: str | None = Field(None, description="The configuration file. By default ./evals.yaml.")

    _config: Config = PrivateAttr()
    _run_id: str | None = PrivateAttr()

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._config = load_config(self.config_path, self.lake.path, self.aws.client)
        self._run_id = context.run.run_id if context.run else None

    def pipeline(self, spending: Spending | None = None) -> Pipeline:
        if self._config.cluster is None:
            return Pipeline(self._config, spending=spending)
        require_extra()
        from eval_pipeline.resources.cluster import Cluster

        return Pipeline(self._config, spending=spending, workers=Cluster(self._config, self._run_id))
