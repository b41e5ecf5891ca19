"""The viewer's pages and actions. Each takes its address's query, so every view has a link."""

from collections.abc import Callable

from starlette.responses import RedirectResponse, Response

from eval_pipeline.analysis.calibrate import calibrate_lake
from eval_pipeline.analysis.compare import compare_runs
from eval_pipeline.analysis.label_samples import draw_sample
from eval_pipeline.analysis.release import decide_as_configured
from eval_pipeline.diagnosis.promote import promote
from eval_pipeline.errors import InputError
from eval_pipeline.lake.catalogue import TABLES, VIEWS
from eval_pipeline.viewer import labelling, runs, search
from eval_pipeline.viewer.failures import stored_clusters
from eval_pipeline.viewer.overview import Overview
from eval_pipeline.viewer.recipes import recipes
from eval_pipeline.viewer.render import link
from eval_pipeline.viewer.report import build_report, to_html
from eval_pipeline.viewer.routing import Handler, Page, Query, Site, page
from eval_pipeline.viewer.selection import STATUSES, Selection
from eval_pipeline.viewer.transcript import Transcript, read_transcript, until

N_DAYS = 30
_SEARCH_SECONDS = 0.15  # no step of a search begins after this; the page's script asks for the rest
_MAX_TEXT = 20_000

ROUTES: dict[tuple[str, str], Handler] = {}


def route(path: str, method: str = "GET") -> Callable[[Handler], Handler]:
    return lambda handler: ROUTES.setdefault((method, path), handler)


@route("/")
def overview(site: Site, query: Query) -> Page:
    return page("overview", overview=_overview(site, query))


@route("/usage")
def usage(site: Site, query: Query) -> Page:
    """It goes through every session and turn of the days, so the overview's scores do not wait for it."""
    return page("parts/usage", overview=_overview(site, query))


@route("/sessions")
def sessions(site: Site, query: Query) -> Page:
    selection, after = query.selection, query.get("after")
    found = search.search(site.lake, selection, search.Place.parse(after) if after else None, seconds=_SEARCH_SECONDS)
    return page("sessions", selection=selection, found=found, is_start=not after, statuses=STATUSES, size=search.PAGE)


@route("/sessions/choices")
def choices(site: Site, query: Query) -> Page:
    """What the filters offer. It comes after the list, which does not wait for it."""
    selection = query.selection
    recent = Overview(site.lake, Selection(selection.first, selection.last), N_DAYS)
    return page("parts/choices", choices=recent.choices | {"tool": search.recent_tools(site.lake, selection)})


@route("/session")
def session(site: Site, query: Query) -> Page:
    return page("session", transcript=_transcript(site, query), max_text=None if query.get("full") else _MAX_TEXT)


@route("/failures")
def failures(site: Site, query: Query) -> Page:
    return page("failures", clusters=stored_clusters(site.lake, run := query.get("run")), of_run=run)


@route("/promote", "POST")
def promote_to_case(site: Site, query: Query) -> Page:
    if cluster := query.get("cluster"):
        return page("parts/promoted", results=promote(site.config, cluster=cluster, run=query.get("run")))
    return page("parts/promoted", results=promote(site.config, [query.text("id")]))


@route("/prompt")
def prompt(site: Site, query: Query) -> Page:
    found, subject = _transcript(site, query), query.subject
    made = site.judges.prompt(found.session, *subject)
    return page("prompt", transcript=found, subject=subject, prompt=made)


@route("/label")
def label(site: Site, query: Query) -> Page:
    """The page holds no verdict at all: the answer to the label brings it."""
    whole, subject, position = _transcript(site, query), query.subject, query.number("position")
    subject.verdicts(whole)
    return page(
        "label",
        transcript=Transcript(
            until(whole.session, subject.turn, subject.seq),
            trial=whole.trial and {"definition": whole.trial["definition"]},
        ),
        subject=subject,
        question=site.judges.question(whole.session, *subject),
        position=position,
        queue=None if position is None else labelling.queue(site.lake, subject.evaluator, position),
    )


@route("/label", "POST")
def give_label(site: Site, query: Query) -> Page:
    found, subject, passed = _transcript(site, query), query.subject, query.text("label") == "pass"
    if query.text("label") not in ("pass", "fail"):
        raise InputError("A label is pass or fail.")
    is_blind = query.number("position") is not None  # any other way here leads through a page that shows the verdict
    labelling.give_label(site.lake, found, subject, passed, query.get("comment") or "", site.annotator, is_blind)
    return page("parts/labelled", transcript=found, verdicts=subject.verdicts(found), passed=passed, is_blind=is_blind)


@route("/label/next")
def next_to_label(site: Site, query: Query) -> Page | Response:
    evaluator, after = query.text("evaluator"), query.number("after")
    queue = labelling.queue(site.lake, evaluator, -1 if after is None else after)
    if not (row := queue.next):
        return page("sample", evaluator=evaluator, queue=queue, size=labelling.SAMPLE_SIZE)
    place = {"id": row["session_id"], "turn": row["turn"], "seq": row["seq"], "position": row["position"]}
    return RedirectResponse(link("/label", place, evaluator=evaluator), 303)


@route("/label/sample", "POST")
def draw(site: Site, query: Query) -> Response:
    evaluator = query.text("evaluator")
    if not draw_sample(site.lake, evaluator, labelling.SAMPLE_SIZE):
        raise InputError(f"Every verdict of '{evaluator}' has a label already.")
    return RedirectResponse(link("/label/next", evaluator=evaluator), 303)


@route("/calibration")
def calibration(site: Site, query: Query) -> Page:
    return page("calibration", evaluators=Overview(site.lake, Selection(), N_DAYS).choices["evaluator"])


@route("/calibration/figures")
def calibration_figures(site: Site, query: Query) -> Page:
    """A corrected pass rate may go through every score, so the page does not wait for them."""
    return page("parts/calibrations", report=calibrate_lake(site.lake))


@route("/runs")
def run_list(site: Site, query: Query) -> Page:
    every, suite, start = runs.all_runs(site.lake), query.get("suite"), query.number("start") or 0
    chosen = [row for row in every if suite in (None, row["suite"])]
    shown = runs.with_rates(site.lake, chosen[start : start + runs.RUNS_A_PAGE])
    paging, pair = (start, runs.RUNS_A_PAGE, len(chosen)), runs.likely_pair(chosen)
    return page("runs", every=every, runs=shown, suite=suite, pair=pair, paging=paging)


@route("/run")
def run(site: Site, query: Query) -> Page:
    view, start = _run(site, query), query.number("start") or 0
    paging = (start, view.cases_a_page, len(view.cases))
    return page("run", run=view, every=runs.all_runs(site.lake), baseline=query.get("baseline"), paging=paging)


@route("/run/verdict")
def verdict(site: Site, query: Query) -> Page:
    return page("parts/verdict", decision=_run(site, query).decision)


@route("/compare")
def compare(site: Site, query: Query) -> Page:
    comparison = compare_runs(site.lake, query.text("baseline"), query.text("candidate"))
    trials = [runs.trials_by_case(site.lake, name) for name in (comparison.baseline, comparison.candidate)]
    return page(
        "compare",
        comparison=comparison,
        trials=trials,
        every=runs.all_runs(site.lake),
        limit=None if query.get("all") else 50,
    )


@route("/compare/case")
def compare_case(site: Site, query: Query) -> Page:
    old, new, case = map(query.text, ("baseline", "candidate", "case"))
    sides = {
        "left": runs.side(site.lake, old, case, query.number("left"), new),
        "right": runs.side(site.lake, new, case, query.number("right"), old),
    }
    return page("compare_case", case=case, sides=sides, max_text=_MAX_TEXT)


@route("/report")
def report(site: Site, query: Query) -> Response:
    made = build_report(site.config, query.selection, query.get("baseline"))
    return _download(to_html(made), "report.html", "text/html")


@route("/sql")
def sql(site: Site, query: Query) -> Page | Response:
    """Another site's link only fills in the query: how long one takes could tell that site about the data."""
    text, as_csv = query.get("q"), query.get("format") == "csv"
    answer = site.sandbox.run(text, as_csv) if text and not query.from_elsewhere else None
    if answer and as_csv and not answer.error:
        return _download(answer.csv.encode("utf-8-sig"), "query.csv", "text/csv")  # as Excel wants it
    return page("sql", query=text, answer=answer, recipes=recipes(), tables=TABLES, views=VIEWS)


def _overview(site: Site, query: Query) -> Overview:
    asked = query.selection
    return Overview(site.lake, Selection(asked.first, asked.last, asked.source, asked.version), N_DAYS)


def _transcript(site: Site, query: Query) -> Transcript:
    return read_transcript(site.lake, query.text("id"), query.day)


def _run(site: Site, query: Query) -> runs.RunView:
    return runs.RunView(decide_as_configured(site.config, query.text("name"), query.get("baseline"), None, {}))


def _download(content: str | bytes, name: str, media_type: str) -> Response:
    return Response(content, media_type=media_type, headers={"Content-Disposition": f'attachment; filename="{name}"'})
