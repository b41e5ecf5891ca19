"""A sample of production sessions, for cases to be made from."""

from collections import defaultdict
from datetime import date

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.traces.session import Session

# Ordered by a hash, so that the same days give the same sample, and a larger sample holds every smaller one.
_SAMPLE = """
select day, session_id from sessions
where run is null and complete and input is not null and day between $first and $last
      and ($source::varchar is null or source = $source)
order by md5(session_id) limit $n offset $skip
"""


def sample_sessions(lake: Lake, first: date, last: date, source: str | None, n: int, skip: int = 0) -> list[Session]:
    """Both days are included. A first sample that would be empty is refused."""
    if first > last:
        raise InputError(f"The first day, {first}, is after the last, {last}.")
    rows = lake.rows(
        _SAMPLE, {"first": first, "last": last, "source": source, "n": n, "skip": skip}, days=(first, last)
    )
    if not rows and not skip:
        where = f"from {first} to {last}" + (f" in '{source}'" if source else "")
        raise InputError(f"The lake has no complete production session {where}. Run `sweep`, or give --from and --to.")
    by_day: defaultdict[date, set[str]] = defaultdict(set)
    for row in rows:
        by_day[row["day"]].add(row["session_id"])
    found = {each.session_id: each for day, ids in by_day.items() for each in Transcripts(lake.store, day).read(ids)}
    return [found[row["session_id"]] for row in rows if row["session_id"] in found]
