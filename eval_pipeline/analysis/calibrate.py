"""Each version of each evaluator against people's labels, from the lake."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa

from eval_pipeline.analysis.agreement import FAIL, MIN_LABELS, PASS, Calibration, Correction, Pair, calibration, correct
from eval_pipeline.analysis.judged import DEPTH, LEVELS, Subject, at_depth, verdicts
from eval_pipeline.analysis.label_samples import Sample, read_samples
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake import Lake
from eval_pipeline.lake.label_tables import CALIBRATIONS
from eval_pipeline.lake.labels import place_labels
from eval_pipeline.lake.parquet import replace, schema
from eval_pipeline.lake.query import IN_IDS, Row, as_ids, on_days, table_files
from eval_pipeline.lake.tables import DAILY_SCORES, SCORES, day_of
from eval_pipeline.plain_text import some
from eval_pipeline.times import Day, day_bounds, today

_LABELS = f"""
select name, session_id, trace_id, turn, seq, {DEPTH} as depth, passed, comment from labels where kind = 'annotation'
-- A person's later label of a thing takes the place of their earlier one.
qualify row_number() over (
    partition by name, coalesce(session_id, trace_id), turn, seq, coalesce(annotator, id) order by time desc, id) = 1
order by all
"""
_DEPTHS = f"""
select min({DEPTH}) as least, max({DEPTH}) as most, bool_or(turn is null and seq is not null) as has_assertions
from scores where evaluator = $evaluator and status = 'scored' and {{days}}
"""
_REASONS = f"""
select session_id, turn, seq, reason from scores where evaluator = $evaluator and {{days}} and session_id {IN_IDS}
order by passed desc, turn, seq
"""
_COUNTED = """
select evaluator_version, day, count(*) as n, count(*) filter (passed) as n_passed,
       count(distinct session_id) as n_sessions
from ({verdicts}) where run is null and {days} group by all
"""
_SUMMED = """
select evaluator_version, day, sum(n_scored)::bigint as n, coalesce(round(sum(pass_rate * n_scored)), 0)::bigint
       as n_passed, sum(n_sessions)::bigint as n_sessions
from daily_scores where evaluator = $evaluator group by all
"""
_EARLIER = """
select * exclude (day) from calibrations
qualify row_number() over (partition by evaluator, evaluator_version order by day desc) = 1 order by day, evaluator
"""


@dataclass
class Report:
    calibrations: list[Calibration] = field(default_factory=list)
    unused: list[Row] = field(default_factory=list)  # labels that are in no figure, each with the reason
    earlier: list[Row] = field(default_factory=list)  # rows of `calibrations`, of versions since replaced

    @property
    def notes(self) -> list[str]:
        ids = defaultdict(list)
        for label in self.unused:
            ids[label["evaluator"], label["why"]].append(label["session_id"])
        return [
            f"{name}: {len(listed):,} of its labels are not used, as {why}: {some(sorted(set(listed)))}."
            for (name, why), listed in ids.items()
        ]


def calibrate_lake(lake: Lake, evaluator: str | None = None, first: Day = None, last: Day = None) -> Report:
    """Writes nothing. With days, only the sessions of those days count."""
    bounds, labels, by_name = day_bounds(first, last), lake.rows(_LABELS), defaultdict(list)
    query, ids = f"select session_id, day from sessions where session_id {IN_IDS}", as_ids({*map(_id, labels)})
    days = {row["session_id"]: row["day"] for row in lake.rows(query, {"ids": ids})} if labels else {}
    for label in labels:
        if (day := days.get(label["session_id"])) is None or bounds[0] <= day <= bounds[1]:
            by_name[label["name"]].append(label | {"day": day})
    if evaluator is not None and evaluator not in by_name:
        hint = suggest(evaluator, by_name) if by_name else f"Draw some to fill in: eval-pipeline sample {evaluator}"
        raise InputError(f"There are no labels for '{evaluator}'. {hint}")
    report = Report()
    for name in [evaluator] if evaluator else by_name:
        _add(report, lake, name, bounds, by_name[name])
    current = {(each.evaluator, each.evaluator_version) for each in report.calibrations}
    report.earlier = [
        row
        for row in lake.rows(_EARLIER)
        if evaluator in (None, row["evaluator"]) and (row["evaluator"], row["evaluator_version"]) not in current
    ]
    return report


def update_calibrations(lake: Lake) -> Report:
    """Calibrates over all days, and keeps the figures: `scores` forgets a judge's version once it is replaced."""
    place_labels(lake.store)
    report = calibrate_lake(lake)
    if report.calibrations:
        with lake.store.lock(["calibrations"]):
            rows = lake.rows("select * exclude (day) from calibrations", days=(today(), today()))
            rows += [each.row() for each in report.calibrations]
            latest = {(row["evaluator"], row["evaluator_version"]): row for row in rows}
            table = pa.Table.from_pylist(list(latest.values()), schema(CALIBRATIONS))
            replace(lake.store, CALIBRATIONS, CALIBRATIONS.path(today()), [table])
    return report


def _add(report: Report, lake: Lake, name: str, bounds: tuple[date, date], labels: list[Row]) -> None:
    labelled = sorted({label["day"] for label in labels} - {None}) or [date.min]

    def of_labelled_days(query: str, **values: str) -> list[Row]:
        values["evaluator"] = name
        return lake.rows(query.format(days=on_days(labelled)), values, (labelled[0], labelled[-1]))

    (depths,) = of_labelled_days(_DEPTHS)
    # The finest level that the evaluator and most of the labels share.
    depth = min(depths["most"] or 0, Counter(each["depth"] for each in labels).most_common(1)[0][0])
    said, unused = _human_verdicts(labels, depth)
    query = f"from ({verdicts(depth)}) where {{days}} and session_id {IN_IDS} order by all"
    found = of_labelled_days(query, ids=as_ids(subject[0] for subject in said))
    judged = {subject: row for row in found if (subject := (row["session_id"], row["turn"], row["seq"])) in said}
    unused += [(subject[0], "it has no verdict there") for subject in said if subject not in judged]
    report.unused += [{"evaluator": name, "session_id": session_id, "why": why} for session_id, why in unused]

    differing = [subject[0] for subject, row in judged.items() if row["passed"] != said[subject][0]]
    reasons = {
        at_depth((row["session_id"], row["turn"], row["seq"]), depth): row["reason"]
        for row in (of_labelled_days(_REASONS, ids=as_ids(differing)) if differing else ())
    }
    by_version: dict[str, list[tuple[Subject, Row, Pair]]] = defaultdict(list)
    for subject, row in judged.items():
        passed, comment = said[subject]
        about = dict(zip(("session_id", "turn", "seq"), subject, strict=True))
        about |= {"reason": reasons.get(subject), "comment": comment}
        pair = Pair(PASS if passed else FAIL, PASS if row["passed"] else FAIL, subject[0], about)
        by_version[row["evaluator_version"]].append((subject, row, pair))

    samples = read_samples(lake, name, said)
    if samples is not None:  # no other day is in a correction
        bounds = (
            max(bounds[0], min((each.first_day for each in samples), default=date.max)),
            min(bounds[1], max((each.last_day for each in samples), default=date.min)),
        )
    is_by_row = depths == {"least": depth, "most": depth, "has_assertions": False}
    days = _verdicts_by_day(lake, name, depth, bounds, [row for row in found if row["run"] is None], is_by_row)
    for version, items in by_version.items():
        production = [(subject, row["day"], pair) for subject, row, pair in items if row["run"] is None]
        correction = _correction([day for day in days if day["evaluator_version"] == version], production, samples)
        warnings = []
        if correction and samples is None:
            warnings.append(
                f"The corrected rate of {name} holds only if what was labelled was picked by chance, or by the "
                f"judge's verdict alone. To be sure: eval-pipeline sample {name}"
            )
        elif production and not correction:
            which = "production verdicts" if samples is None else "rows of its sample, from the top"
            warnings.append(
                f"For a corrected pass rate of {name}, label at least {MIN_LABELS} {which}, passed and failed."
            )
        judge = (name, version, items[-1][1]["judge_model"])
        report.calibrations.append(calibration(judge, [pair for *_, pair in items], correction, warnings))


def _id(label: Row) -> str:
    return str(label["session_id"] or label["trace_id"])


def _verdicts_by_day(
    lake: Lake, name: str, depth: int, bounds: tuple[date, date], labelled: list[Row], is_by_row: bool
) -> list[Row]:
    """Where each row of `scores` is one verdict, `daily_scores` has counted them, and a year need not be read."""
    rest, summarised = (
        {day_of(file.path) for file in table_files(lake.store, each, bounds)} for each in (SCORES, DAILY_SCORES)
    )
    summed = []
    if is_by_row:
        summed = lake.rows(_SUMMED, {"evaluator": name}, bounds)
        known = {(row["evaluator_version"], row["day"]) for row in summed if row["n"]}
        behind = {row["day"] for row in labelled if (row["evaluator_version"], row["day"]) not in known}
        rest -= summarised - behind
        summed = [row for row in summed if row["day"] not in rest]
    if not rest:
        return summed
    query = _COUNTED.format(verdicts=verdicts(depth), days=on_days(rest))
    return summed + lake.rows(query, {"evaluator": name}, (min(rest), max(rest)))


def _human_verdicts(
    labels: list[Row], depth: int
) -> tuple[dict[Subject, tuple[bool, str | None]], list[tuple[str, str]]]:
    """What most people said of each subject, with a comment; and the labels that give no verdict, with the reason."""
    votes: dict[Subject, list[Row]] = defaultdict(list)
    unused = []
    for label in labels:
        if label["day"] is None:
            unused.append((_id(label), "the lake has no such session"))
        elif label["passed"] is None:
            unused.append((label["session_id"], "they are neither pass nor fail"))
        elif label["depth"] < depth:
            unused.append((label["session_id"], f"most are of a {LEVELS[depth]}, and these are not"))
        else:
            votes[label["session_id"], label["turn"], label["seq"]].append(label)
    said: dict[Subject, tuple[bool, str | None]] = {}
    for subject, cast in votes.items():
        lead = sum(1 if label["passed"] else -1 for label in cast)
        if lead == 0:
            unused += [(subject[0], "people are evenly split")] * len(cast)
        elif said.get(whole := at_depth(subject, depth), (True,))[0]:  # a whole fails with any of its parts
            said[whole] = lead > 0, next((label["comment"] for label in cast if label["comment"]), None)
    return said, unused


def _correction(
    days: list[Row], labelled: list[tuple[Subject, date, Pair]], samples: list[Sample] | None
) -> Correction | None:
    """Once a sample is drawn, only its labels count, and only for its days."""

    def period(day: date) -> tuple[int, ...]:
        """The samples that cover a day. Within the days that have the same ones, each verdict had the same chance."""
        if samples is None:
            return (0,)
        return tuple(at for at, sample in enumerate(samples) if sample.first_day <= day <= sample.last_day)

    if samples is not None:
        labelled = [each for each in labelled if any(each[0] in sample.subjects for sample in samples)]
    n_labelled = Counter(period(day) for _, day, _ in labelled)
    covered = [day for day in days if period(day["day"]) and n_labelled[period(day["day"])]]
    sizes: Counter[tuple[int, ...]] = Counter()
    for day in covered:
        sizes[period(day["day"])] += day["n"]
    pairs = [
        pair._replace(weight=sizes[period(day)] / n_labelled[period(day)]) for _, day, pair in labelled if period(day)
    ]
    return correct(pairs, *(sum(day[name] for day in covered) for name in ("n", "n_passed", "n_sessions")))
