"""The tool that sets a cluster's sessions apart from sessions that went well."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import Any

from eval_pipeline.diagnosis.scope import Scope
from eval_pipeline.lake import Lake
from eval_pipeline.monitors.evidence import fisher

_NEARLY_ALL, _HARDLY_ANY, _CHANCE = 0.8, 0.1, 0.01
_TOOLS = """
select ids, tools, n, sound from (
    select list_sort(coalesce(tools, [])) as tools, count(*) as n, count(*) filter (passed and not troubled) as sound,
           list(session_id) filter (troubled) as ids
    from (select session_id, bool_and(passed) as passed from scores where {where} group by all)
    full join (select distinct session_id, true as is_listed from diagnoses where {where} and status = 'found')
        using (session_id)
    left join (select session_id, list(distinct name) as tools from tool_calls group by all)
        using (session_id),
    lateral (select is_listed is not null as troubled)
    group by 1)"""


class Suspects:
    def __init__(self, lake: Lake, scope: Scope, n_clusters: int) -> None:
        self._lake, self._scope, self._n_clusters = lake, scope, n_clusters

    @cached_property
    def _sets(self) -> list[dict[str, Any]]:
        """For each set of tools that sessions called: how many such sessions were sound, and the ids of the failed."""
        return self._scope.rows(self._lake, _TOOLS.format(where=self._scope.where))

    @cached_property
    def _called(self) -> dict[str, list[str]]:
        return {session_id: row["tools"] for row in self._sets for session_id in row["ids"] or ()}

    def tool(self, session_ids: Collection[str], expected_tool: str | None) -> str | None:
        """One that nearly all of these called, and hardly any sound session, by more than chance explains.

        Where a tool was missed, they are compared with the sound sessions that did call it: a tool that those call as
        well goes with it, and does not stand in its place.
        """
        sound = [row for row in self._sets if expected_tool is None or expected_tool in row["tools"]]
        n, n_sound = len(session_ids), sum(row["sound"] for row in sound)
        called = Counter(tool for session_id in session_ids for tool in self._called.get(session_id, ()))
        chances = []
        for tool, count in called.items():
            if count < _NEARLY_ALL * n or not n_sound:
                continue
            if (usual := sum(row["sound"] for row in sound if tool in row["tools"])) <= _HARDLY_ANY * n_sound:
                chances.append((chance_above(count, n, usual, n_sound) * len(called) * self._n_clusters, -count, tool))
        return min(chances)[2] if chances and min(chances)[0] <= _CHANCE else None


def chance_above(count: float, n: float, other_count: float, other_n: float) -> float:
    """The exact chance that a share is so far above the other, if both have one rate. Counts need not be whole."""
    # Its sum starts at the given table, so far on the other side of the mean it would underflow.
    return fisher(other_count / other_n, count / n, other_n, n) if count / n > other_count / other_n else 1.0
