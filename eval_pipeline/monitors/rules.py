"""Monitors that users write in SQL: each row of the query is something wrong on its `day`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import Row, statements
from eval_pipeline.monitors.history import History
from eval_pipeline.monitors.reading import Reading
from eval_pipeline.monitors.settings import SqlMonitor
from eval_pipeline.plain_text import plural

N_EXAMPLES = 5
# The join gives a null to each of the optional columns that the query lacks.
_BREACHES = f"""
select day::date as day, source::varchar as source, agent_version::varchar as agent_version, count(*) as n,
       max(try_cast(value as double)) as value, count(distinct session_id) as n_sessions,
       min(distinct session_id::varchar, {N_EXAMPLES}) as session_ids
from ({{query}} union all by name
      select null as source, null as agent_version, null as session_id, null as value where false)
where day::date between $first and $last group by all order by all
"""


def breaches(lake: Lake, monitor: SqlMonitor, first: date, last: date) -> list[Row]:
    """A row for each day, source and version that the query has rows of. Raises an InputError if it is wrong."""
    if len(statements(monitor.sql)) != 1:
        raise InputError("It should be one query.")
    query = "from query('{}')".format(monitor.sql.replace("'", "''"))  # which takes nothing but a `select`
    try:
        return lake.rows(_BREACHES.format(query=query), {"first": first, "last": last})
    except InputError:
        # Asked alone, so that the message speaks of the user's query and not of the one around it.
        columns = [row["column_name"].lower() for row in lake.rows(f"describe {query}")]
        if "day" not in columns:
            raise InputError("It should return a `day` column, as in: select day, session_id from ...") from None
        raise


def rule_readings(history: History, name: str, monitor: SqlMonitor) -> Iterator[Reading]:
    found: defaultdict[date, list[Row]] = defaultdict(list)
    try:
        for row in breaches(history.lake, monitor, history.days[0], history.days[-1]):
            found[row["day"]].append(row)
    except InputError as error:
        message = f"The query of '{name}' failed. {str(error).splitlines()[0]}"
        yield from (Reading(name, day, status="unknown", message=message) for day in history.days)
        return
    for day in history.days:
        for row in found[day]:
            facts = plural(row["n"], "row")
            facts += "" if row["value"] is None else f", value {row['value']:,.6g}"
            yield Reading(
                *(name, day, row["source"], row["agent_version"]),
                status="alert",
                value=row["n"] if row["value"] is None else row["value"],
                n_sessions=row["n_sessions"] or None,
                message=f"{(monitor.description or f'The rule {name} is broken').rstrip('. ')} ({facts}).",
            )
        if not found[day]:
            gap = next(filter(None, (history.gap(day, source) for source, _ in history.groups(day))), None)
            yield Reading(name, day, status="unknown" if gap else "ok", message=gap or "The query has no rows.")
