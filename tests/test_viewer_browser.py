"""The viewer and the HTML report in a real Chromium."""

import shutil
from urllib.parse import quote, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import eval_pipeline
from eval_pipeline.config import load_config
from eval_pipeline.viewer import pages, search
from support.project import Project
from support.stand_in_judge import StandInJudge
from support.viewer import HOSTILE, fill, serving
from test_browser import FLAGS

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """A page that fails its test by a script's error, a breach of its policy, or a request to a second place."""
    opened, problems, places = browser.new_page(viewport={"width": 1360, "height": 900}), [], set()
    opened.on("pageerror", lambda error: problems.append(error))
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    opened.on("request", lambda request: places.add(urlsplit(request.url).netloc))
    yield opened
    opened.close()
    assert problems == [] and len(places - {""}) <= 1


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with StandInJudge() as judge:
        project = fill(Project(tmp_path_factory.mktemp("browser")), judge)
    with serving(load_config(project.folder / "evals.yaml")) as viewer:
        yield project, viewer


@pytest.fixture
def filled(served, page):
    project, viewer = served
    page.goto(viewer.link.replace("/?", "/runs?"))
    return project, viewer.address


def test_from_the_demos_overview_to_a_label_a_case_and_two_runs(project, page):
    demo = Project(project.folder / "demo")
    shutil.rmtree(demo.folder)
    made = project.process("demo")
    assert made.communicate() and made.returncode == 0
    with demo.process("view", "--port", 0, "--annotator", "tester") as viewer:
        try:
            page.goto(viewer.stdout.readline().strip())
            expect(page.get_by_text("Open alert")).to_be_visible()
            expect(page.locator(".chart canvas")).to_have_count(9)  # six evaluators, traffic, latency and cost

            plot = page.locator("[data-evaluator=searched_stock] .u-over")
            point = {"x": plot.bounding_box()["width"] * 11.5 / 14, "y": 20}
            plot.hover(position=point)
            ((day, mean),) = demo.sql(
                "select day, mean from daily_scores where evaluator = 'searched_stock' order by day limit 1 offset 11"
            )
            expect(plot.locator(".tip")).to_contain_text(f"{day}Mean{mean:.3f}")
            plot.click(position=point)
            failing = f"from scores where day = '{day}' and evaluator = 'searched_stock' and not passed"
            ids = [id for (id,) in demo.sql(f"select session_id {failing} order by session_id desc")]
            expect(page.locator("#found .id")).to_have_text(ids)

            page.locator("#found tr").first.locator(".clamp").first.click()
            expect(page.get_by_role("heading", name=ids[0])).to_be_visible()
            expect(page.get_by_label("Diagnosis")).to_contain_text("search_stock was not called")
            call = page.locator(".turn details.call").first
            expect(call.get_by_text("Result")).to_be_hidden()
            call.locator("summary").click()
            expect(call.get_by_text("Result")).to_be_visible()

            page.locator(".scores li", has_text="searched_stock").get_by_role("link", name="Label").click()
            expect(page.get_by_text("kept as a review")).to_be_visible()
            page.wait_for_load_state()
            assert "was not called" not in page.content()
            page.keyboard.press("c")
            page.keyboard.type("Wrong tool, of course")
            page.keyboard.press("Escape")
            page.keyboard.press("f")
            expect(page.locator("#verdict")).to_contain_text("search_stock was not called.")
            label = (ids[0], "searched_stock", False, "tester", "Wrong tool, of course")
            assert demo.sql("select session_id, name, passed, annotator, comment from labels") == [label]

            page.keyboard.press("n")
            expect(page.get_by_text("Labelled by tester")).to_be_visible()
            for said in ("Added", "Already a case"):
                page.get_by_role("button", name="Promote to a case").click()
                expect(page.locator("#promoted b")).to_have_text(said)
            cases = eval_pipeline.load_cases(demo.folder / "regressions.yaml")
            assert [case.from_session for case in cases].count(ids[0]) == 1

            page.get_by_role("link", name="Failures").click()
            expect(page.locator(".cluster h3").first).to_contain_text("search_sales_history")

            page.get_by_role("link", name="Runs").click()
            expect(page.locator("tr", has_text="release-1.5.0")).to_contain_text("layer tool_use")
            page.get_by_label("Baseline").select_option("release-1.4.0")
            page.get_by_label("Candidate").select_option("release-1.5.0")
            page.get_by_role("button", name="Compare").click()
            expect(page.get_by_text("Regression in pass_rate")).to_be_visible()
            page.get_by_role("link", name="suv-on-a-budget").click()
            expect(page.locator(".side .turn .call b")).to_have_text(["search_stock", "search_sales_history"])
        finally:
            viewer.terminate()


def test_a_sample_is_labelled_by_keyboard_alone(filled, page):
    project, address = filled
    page.goto(f"{address}/calibration")
    page.get_by_label("Evaluator").select_option("honest")
    page.get_by_role("button", name="Label a sample").click()
    page.get_by_role("button", name="Draw 100").click()
    for n_done, key in enumerate("pfp"):
        expect(page.get_by_text(f"{n_done} of 15 labelled")).to_be_visible()
        page.wait_for_load_state()
        page.keyboard.press(key)
        page.keyboard.press("n")  # at once: the label must not be lost
    expect(page.get_by_text("3 of 15 labelled")).to_be_visible()
    given = "select passed, kind from labels join label_samples using (session_id, turn) order by position"
    assert project.sql(given) == [(each, "annotation") for each in (True, False, True)]


def test_a_search_that_runs_out_of_time_goes_on(filled, page, monkeypatch):
    monkeypatch.setattr(pages, "_SEARCH_SECONDS", -1)
    monkeypatch.setattr(search, "_FIRST_STEP_BYTES", 0)
    page.goto(f"{filled[1]}/sessions?q=question+13")
    expect(page.locator("#found .id")).to_have_text(["s13"])
    expect(page.get_by_text("No older session matches.")).to_be_visible()


def test_a_query_is_run_from_the_keyboard_and_leads_to_its_sessions(filled, page):
    page.goto(f"{filled[1]}/sql")
    page.get_by_label("Query").fill("select session_id from tool_calls where name = 'sqrt'")
    page.keyboard.press("Control+Enter")
    page.get_by_role("link", name="rich").click()
    expect(page.get_by_alt_text("An image that the user sent")).to_have_js_property("naturalWidth", 240)


@pytest.mark.parametrize("width", [390, 1360])
def test_a_traces_text_runs_nothing_loads_nothing_and_fits(filled, page, width):
    page.set_viewport_size({"width": width, "height": 900})
    about = f"id={quote(HOSTILE)}&evaluator=honest&turn=0"
    for path in ("/", "/sessions", "/session?id=rich", f"/session?{about}", f"/prompt?{about}", f"/label?{about}"):
        assert page.goto(filled[1] + path, wait_until="networkidle").ok
        assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, width], path


def test_a_report_draws_its_charts_from_the_file_alone(filled, page, tmp_path):
    eval_pipeline.report(tmp_path / "report.html", config=filled[0].folder / "evals.yaml")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".chart canvas")).to_have_count(8)
    page.locator(".quoted > summary", has_text="Is this receipt right?").click()
    expect(page.get_by_text("A fib: it was sent.")).to_be_visible()
    assert page.evaluate("window.hacked") is None
