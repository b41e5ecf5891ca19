"""Diagnoses to named problems. A session counts once, under its root cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import pyarrow as pa

from eval_pipeline.config import Config
from eval_pipeline.diagnosis.day import CODE_VERSION
from eval_pipeline.diagnosis.diagnose import Diagnoser
from eval_pipeline.diagnosis.embeddings import likeness_of
from eval_pipeline.diagnosis.scope import Scope
from eval_pipeline.diagnosis.similar import Likeness, gist, group, template
from eval_pipeline.diagnosis.suspects import Suspects
from eval_pipeline.diagnosis.taxonomy import CATEGORIES, SYMPTOMS
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake import Lake
from eval_pipeline.lake.diagnosis_tables import CLUSTER_SESSIONS, DIAGNOSES, scope_of
from eval_pipeline.lake.parquet import replace, schema, stamp_of
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.refresh import files_of
from eval_pipeline.lake.tables import SCORES, TOOL_CALLS

# Code's root where it names a tool or a crash, since that is the same whether or not a model saw the session. Else the
# model's, which says what went wrong where code only knows that something did.
_ROOTS = """
select * replace (if(coalesce(tool, expected_tool) is null and category != 'crash', evaluator, null) as evaluator)
from diagnoses where {where} and role = 'root'
qualify 1 = row_number() over (partition by session_id order by
    case when method = 'model' then 1
         when category = 'crash' or (coalesce(tool, expected_tool) is not null and category != 'repeated_call') then 0
         else 2 end)"""
_MEMBERS = f"""
select category, tool, expected_tool, evaluator, session_id, day, agent_version, evidence, coalesce(advice, fix) as fix,
       advice is not null as advised
from ({_ROOTS}) left join (
    select session_id, fix as advice from diagnoses where {{where}} and role = 'root' and method = 'model'
) using (session_id)
order by md5(session_id)"""
_EARLIER = f"select distinct category, tool, expected_tool, evaluator from ({_ROOTS})"
# These are named in full by their tools, so their sessions are not told apart by the words of their evidence.
_NAMED = {
    "wrong_tool": "Calls {tool} where it does not fit",
    "missed_tool": "Does not call {expected_tool}",
    "forbidden_action": "Calls {tool}, which is forbidden",
    "loop": "Loops on {tool}",
    "repeated_call": "Repeats a call of {tool}",
    "slow": "Too slow for {evaluator}",
    "costly": "Too costly for {evaluator}",
}


class Kind(NamedTuple):
    """What the sessions of a cluster have in common, before their evidence is read."""

    category: str
    tool: str | None
    expected_tool: str | None
    evaluator: str | None

    @property
    def name(self) -> str | None:
        if self.tool and self.expected_tool:
            return f"Calls {self.tool} in place of {self.expected_tool}"
        known = {name: value for name, value in self._asdict().items() if value}
        try:
            return _NAMED[self.category].format(**known)
        except KeyError:
            return None

    @property
    def heading(self) -> str:
        heading = f"{self.evaluator} fails" if self.category == "failed_check" and self.evaluator else None
        return (heading or CATEGORIES[self.category].title) + (f" at {self.tool}" if self.tool else "")


@dataclass
class _Cluster:
    kind: Kind
    members: list[Row]  # the most typical first
    gist: str = ""


def cluster(config: Config, scope: Scope, chosen_days: bool = False) -> list[Row]:
    """Brings the diagnoses by code up to date, and replaces the scope's clusters. Returns their rows of `clusters`."""
    lake, name = config.open_lake(), scope_of(scope.run, chosen_days)
    store, likeness = lake.store, likeness_of(config)
    Diagnoser(config).run(scope)
    with store.lock([CLUSTER_SESSIONS.name]):  # while they are made too, or what is erased meanwhile could return
        # Earlier diagnoses say what was seen before.
        inputs = files_of(store, [DIAGNOSES], (date.min, scope.bounds[1]))
        inputs += files_of(store, [SCORES, TOOL_CALLS], scope.bounds)
        stamp = fingerprint(inputs, scope.days, config.diagnosis.embeddings, likeness.least, CODE_VERSION)
        if stamp_of(store, path := CLUSTER_SESSIONS.path(name)) != stamp:
            rows = pa.Table.from_pylist(find_clusters(lake, scope, likeness), schema(CLUSTER_SESSIONS))
            replace(store, CLUSTER_SESSIONS, path, [rows], stamp)
        return lake.rows("from clusters where scope = ? order by rank", [name])


def find_clusters(lake: Lake, scope: Scope, likeness: Likeness) -> list[Row]:
    """Rows for `cluster_sessions`, from the stored diagnoses. Nothing is written."""
    kinds: defaultdict[Kind, list[Row]] = defaultdict(list)
    for row in scope.rows(lake, _MEMBERS.format(where=scope.where)):
        kinds[Kind(*(row[name] for name in Kind._fields))].append(row)
    if not kinds:
        return []
    earlier = _seen_before(lake, scope, set(kinds)) if scope.run is None else set()
    suspects = Suspects(lake, scope, len(kinds))

    # A missed tool and a wrong one are the same problem, where the wrong one is what was called instead.
    for kind in [kind for kind in kinds if kind.category == "missed_tool" and kind.expected_tool and not kind.tool]:
        if tool := suspects.tool([row["session_id"] for row in kinds[kind]], kind.expected_tool):
            wrong = kind._replace(category="wrong_tool", tool=tool)
            kinds[wrong] += kinds.pop(kind)
            earlier |= {wrong} if kind in earlier else set()

    found = [each for kind, members in kinds.items() for each in _split(kind, members, likeness)]
    found.sort(key=lambda each: (-len(each.members), each.kind.name is None, str(each.kind), each.gist))
    rows: list[Row] = []
    namesakes: Counter[tuple[Kind, str]] = Counter()
    for rank, each in enumerate(found, 1):
        namesakes[each.kind, each.gist] += 1
        advice = next((row["fix"] for row in each.members if row["advised"] and row["fix"]), None)
        about = each.kind._asdict() | {
            "cluster_id": f"c{fingerprint(each.kind, each.gist, namesakes[each.kind, each.gist])[:7]}",
            "rank": rank,
            "name": _name(each, suspects),
            "fix": advice or CATEGORIES[each.kind.category].fix,
            "seen_before": each.kind in earlier,
        }
        rows += [row | about | {"place": place} for place, row in enumerate(each.members)]
    return rows


def _seen_before(lake: Lake, scope: Scope, kinds: set[Kind]) -> set[Kind]:
    """The kinds of earlier days. Those long ago are read only for a kind that the last two weeks did not have."""
    last, query = scope.bounds[0] - timedelta(days=1), _EARLIER.format(where="run is null")
    for first in (last - timedelta(days=14), date.min):
        if kinds <= (found := {Kind(**row) for row in lake.rows(query, days=(first, last))}):
            break
    return found


def _split(kind: Kind, members: Sequence[Row], likeness: Likeness) -> Iterator[_Cluster]:
    if kind.name:
        yield _Cluster(kind, list(members))
        return
    by_text: defaultdict[str, list[Row]] = defaultdict(list)
    for row in members:
        by_text[template(row["evidence"])].append(row)
    groups, rest = group({text: len(rows) for text, rows in by_text.items()}, likeness)
    for texts in filter(None, [*groups, rest]):
        rows = [row for text in texts for row in by_text[text]]
        is_mixed = texts is rest and len(texts) > 1
        said = "various" if is_mixed else gist(rows[0]["evidence"], [row["evidence"] for row in rows])
        yield _Cluster(kind, rows, said)


def _name(found: _Cluster, suspects: Suspects) -> str:
    kind, after = found.kind, ""
    if not kind.tool and not kind.expected_tool and (kind.category not in SYMPTOMS or not kind.name):
        tool = suspects.tool([row["session_id"] for row in found.members], None)
        after = f" after {tool}" if tool else ""
    return kind.name or f"{kind.heading}{after}: {found.gist}"
