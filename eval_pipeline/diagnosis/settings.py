"""The `diagnosis` key."""

from typing import Annotated, Literal

from pydantic import Field

from eval_pipeline.analysis.gate_settings import Share
from eval_pipeline.models.settings import ModelChoice
from eval_pipeline.settings import Settings, Text, matching

Confidence = Literal["low", "medium", "high"]


class DiagnosisSettings(Settings):
    when: Literal["on_failure", "always"] = "on_failure"
    """Whether to diagnose only sessions with a failed score or a crash, and failed trials."""
    ignore: list[Text] = []
    """Evaluators whose failures are not diagnosed."""
    confidence: Confidence = "medium"
    """A model's findings under this are left out."""
    model: ModelChoice | None = None
    """The model that diagnoses, in place of the judge's."""
    sample: Share = 1.0
    """The share of those production sessions that the model sees."""
    schedule: Annotated[str, matching(r"(\S+ +){4}\S+", "should be a cron schedule, such as '0 4 * * *'")] | None = None
    """A cron schedule in UTC, later than the sweep's, on which the model diagnoses the sweep's days."""
    cluster_days: Annotated[int, Field(ge=1, le=3650)] = 14
    """How many of the latest days are clustered."""
    embeddings: Annotated[Text, Field(min_length=1)] | None = None
    """A Hugging Face model, or its folder, to group failures by meaning and not by words."""
    similarity: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The least mean cosine within a cluster, in place of 0.2 for words and 0.4 for embeddings."""
    promote_to: Annotated[Text, Field(min_length=1)] = "regressions.yaml"
    """The file that promoted cases are added to."""
