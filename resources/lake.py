import dagster as dg
from pydantic import Field

from eval_pipeline.lake import Lake


class LakeResource(dg.ConfigurableResource[None]):
    """The lake, for assets and checks that query it."""

    path: str = Field(description="The lake's folder.")

    def open(self) -> Lake:
        return Lake(self.path)
