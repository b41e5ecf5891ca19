"""A report as JUnit XML. What failed is a `failure`; what could not be told is an `error`, and never a pass."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.plain_text import printable
from eval_pipeline.viewer.overview import Overview
from eval_pipeline.viewer.render import score, share
from eval_pipeline.viewer.report import Report
from eval_pipeline.viewer.runs import RunView

_OUTCOMES = {"pass": None, "fail": "failure", "inconclusive": "error"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Test(NamedTuple):
    suite: str
    name: str
    outcome: str | None  # None for a pass
    message: str
    details: str = ""
    seconds: float = 0


def to_junit(report: Report) -> str:
    root, suites = Element("testsuites", name=printable(report.title)), {}
    for test in _of_run(report.run, report) if report.run else _of_days(report.overview) if report.overview else ():
        if test.suite not in suites:
            suites[test.suite] = SubElement(root, "testsuite", name=printable(test.suite))
        names = {"classname": printable(test.suite), "name": printable(test.name), "time": f"{test.seconds:.3f}"}
        element = SubElement(suites[test.suite], "testcase", names)
        note = SubElement(
            element, test.outcome or "system-out", {"message": printable(test.message)} if test.outcome else {}
        )
        note.text = printable(f"{test.message}\n{test.details}".strip())
    for element in (root, *suites.values()):
        for count, tag in {"tests": "testcase", **_COUNTS}.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _of_run(run: RunView, report: Report) -> Iterator[Test]:
    # Named by the suite, not the run, so that a CI server follows each test from one run to the next.
    suite = run.results.record["suite"] or run.name
    for rule in run.decision.rules:
        yield Test(f"{suite}.gate", rule.rule, _OUTCOMES[rule.verdict], rule.reason)
    failures = {each.session.session_id: each.failures for each in report.transcripts}
    for case in run.results.cases:
        trials = run.trials.get(case.case_name, [])
        message, outcome = f"{case.n_passed} of {case.n_scored} scored trials passed.", None
        if case.n_passed < case.n_scored:
            message, outcome = f"{message} Failed on: {case.failed_on or 'its reward'}.", "failure"
        elif case.n_unscored:
            message, outcome = f"{message} Not scored: {case.n_unscored}.", "error"
        elif not case.n_scored:
            message, outcome = "No evaluator applied.", "skipped"
        lines = [
            f"{name}: {row['reason'] or 'failed'}" for name, row in failures.get(case.session_id or "", {}).items()
        ]
        lines += [f"trial {trial['trial']}: {trial['error']}" for trial in trials if trial["error"]]
        lines += [f"session: {case.session_id}"] if case.session_id else []
        seconds = sum(trial["duration_ms"] or 0 for trial in trials) / 1000
        yield Test(f"{suite}.cases", case.case_name, outcome, message, "\n".join(lines), seconds)


def _of_days(overview: Overview) -> Iterator[Test]:
    unresolved = [alert for alert in overview.alerts if alert.status == "open"]
    for name, (total, _, _) in sorted(overview.trends.items()):
        message = f"{total['n_scored']:,} of {total['n'] - total['n_not_applicable']:,} rows are scored."
        if total["n_scored"]:
            message = f"The mean is {score(total['mean'])}, and {share(total['pass_rate'])} passed. {message}"
        alerts = "\n".join(alert.message for alert in unresolved if name in alert.evaluators)
        thin = "skipped" if total["coverage"] is None else "error" if total["coverage"] < MIN_COVERAGE else None
        yield Test("production.evaluators", name, "failure" if alerts else thin, message, alerts)
    for alert in unresolved:
        examples = f"sessions: {', '.join(alert.session_ids)}" if alert.session_ids else ""
        yield Test("production.alerts", f"{alert.monitor} since {alert.day}", "failure", alert.message, examples)
    if overview.gaps:
        yield Test("production.sources", "every day was read", "error", overview.gaps)
