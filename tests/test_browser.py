"""The Dagster UI, as `eval-pipeline ui` serves it, in a real Chromium."""

import os
import shutil
import socket
import subprocess
import time
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from eval_pipeline.cli.ui import DAILY_JOB
from eval_pipeline.times import day_range, today
from support.spans import turn

pytestmark = pytest.mark.browser
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.5)


def test_a_backfill_launched_from_the_ui(project):
    days = day_range(today() - timedelta(days=4), today())
    project.configure(start=str(days[0])).write(
        "a.jsonl", [span for day in days for span in turn(at=f"{day}T00:00:00")]
    )
    assert project.cli("sweep", "--day", days[0]).code == 0
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    with (
        project.process("ui", "--port", port, stdout=None, stderr=subprocess.STDOUT) as ui,
        sync_playwright() as playwright,
    ):
        try:
            wait_for(lambda: ui.poll() is not None or listening(port))
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
            page = browser.new_page(viewport={"width": 1500, "height": 900})
            hosts = set()
            page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
            expect.set_options(timeout=60_000)

            page.goto(f"http://127.0.0.1:{port}/runs")
            expect(page.get_by_text("evaluate_days").first).to_be_visible()  # the command's run is in the history

            page.goto(f"http://127.0.0.1:{port}{DAILY_JOB}")  # the link that the command prints
            page.get_by_role("button", name="Materialize all").click(timeout=60_000)
            page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
            page.get_by_role("button", name="Launch backfill").click()
            wait_for(lambda: project.sql("select count(*), sum(n_sessions) from days") == [(5, 5)])

            page.goto(f"http://127.0.0.1:{port}/runs?view=backfills")
            expect(page.get_by_text("Success").first).to_be_visible()
            if shot := os.environ.get("SCREENSHOT"):
                page.screenshot(path=shot)
            assert hosts - {None} == {"127.0.0.1"}
        finally:
            ui.terminate()
    assert (ui.returncode, listening(port)) == (0, False)
