"""The clusters of failures that a sweep or `clusters` last stored."""

from eval_pipeline.lake import Lake
from eval_pipeline.lake.diagnosis_tables import scope_of
from eval_pipeline.lake.query import Row
from eval_pipeline.viewer.selection import Selection

_CLUSTERS = """
select clusters.*, evidence, day as example_day from clusters join cluster_sessions using (scope, cluster_id)
where scope = $scope and session_id = examples[1] order by clusters.rank limit 50
"""


def stored_clusters(lake: Lake, run: str | None) -> list[Row]:
    """The 50 largest, each with the `evidence` of its most typical session."""
    return Selection().rows(lake, _CLUSTERS, scope=scope_of(run))
