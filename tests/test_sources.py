"""The keys of sources, a user's own source, and filters on files."""

import os
import random
import re
import socket
import ssl
import subprocess
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline import retry
from eval_pipeline.sources import settings
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.threads import interleaved
from support.spans import lines, read, turn
from support.stand_in_langfuse import StandInLangfuse

DAY, DAYS = "2026-12-01", [date(2026, 12, 1)]
MANUAL = (Path(__file__).parents[1] / "docs" / "sources.md").read_text()
LANGFUSE = "type: langfuse, url: 'http://127.0.0.1:9', public_key: a"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{type: langfuze}", "unknown type of source 'langfuze'. Did you mean 'langfuse'?"),
        ("{url: x}", "'type' is required"),
        ("traces/", "a source should be a mapping"),
        (f"{{{LANGFUSE}}}", "'secret_key' is required."),
        (f"{{{LANGFUSE}, secret_key: ''}}", "'secret_key' should not be empty."),
        (
            f"{{{LANGFUSE}, secret_key: '${{NOT_SET_ANYWHERE}}'}}",
            "the environment variable NOT_SET_ANYWHERE is not set.",
        ),
        (f"{{{LANGFUSE}, secret_key: b, enviroment: x}}", "unknown key 'enviroment'. Did you mean 'environment'?"),
        ("{type: opensearch, url: search.example}", "'url' should be an address"),
        ("{type: opensearch, url: 'http://127.0.0.1:9', username: a}", "'username' and 'password' go together."),
        ("{type: opensearch, url: 'https://127.0.0.1:9', verify: no.pem}", "'verify' should be true, false, or a PEM"),
        ("{type: cloudwatch}", "'log_group' is required."),
        ("nowhere:read", "there is no module 'nowhere'"),
        ("{type: 'json:load', fp: 1}", "json:load cannot be called with a window and these keys"),
    ],
)
def test_a_wrong_source_is_refused_with_its_line(project, source, message):
    Path("evals.yaml").write_text(f"sources:\n  prod: {source}\n")
    result = project.cli("check")
    assert (result.code, f"evals.yaml:2: {message}" in " ".join(result.err.split())) == (2, True)


def test_a_server_that_is_down_or_silent_is_named(project, monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        project.configure(sources={"search": {"type": "opensearch", "url": url, "timeout": 0.02}})
        assert f"OpenSearch at {url} cannot be reached: Connection refused." in str(
            project.pipeline().fetch(DAYS).failure
        )
        server.listen(16)
        assert "did not answer in time" in str(project.pipeline().fetch(DAYS).failure)


def test_a_new_kind_of_source_is_one_class_of_settings(project, monkeypatch):
    monkeypatch.setattr(settings, "KINDS", dict(settings.KINDS))

    class Tickets(settings.ServiceSettings):
        kind = "tickets"

        def connect(self, config, patience):
            return SimpleNamespace(read=lambda window, only: [read(lines(turn(at=window.start.isoformat())))])

    project.configure(sources={"own": {"type": "tickets"}}).pipeline().fetch(DAYS)
    assert project.sql(f"select count(*) from spans where day = '{DAY}'") == [(2,)]


def test_a_certificate_is_verified_unless_told_otherwise(project):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    subprocess.run(
        [*command.split(), "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True,
        capture_output=True,
    )
    server, context = StandInLangfuse(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        for more, code in (({}, 2), ({"verify": "ca.pem"}, 0), ({"verify": False}, 0)):
            project.configure(sources={"prod": server.settings(url=server.url.replace("http", "https"), **more)})
            result = project.cli("check")
            assert (result.code, "not trusted" in " ".join(result.err.split())) == (code, bool(code))


def test_the_manuals_examples_work(project, monkeypatch):
    for variable in re.findall(r"\$\{([A-Z_]+)\}", MANUAL):
        monkeypatch.setenv(variable, "value")
    Path("helpdesk.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    for example in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL):
        Path("evals.yaml").write_text(example)
        assert project.pipeline().sources()
    Path("tickets").mkdir()
    Path("tickets", f"{DAY}.jsonl").write_bytes(lines(turn(session="s")))
    project.configure(sources={"own": {"type": "helpdesk:read", "folder": "tickets"}}).run_days(DAY)
    assert project.sql("select source, session_id from sessions") == [("own", "s")]


OWN = """
from pathlib import Path

def read(window, token):
    yield from Path("traces/a.jsonl").read_text().splitlines()
    if str(window.start.date()) == "2026-12-01":
        yield {"rows": []}
        yield object()
        if Path("broken").exists():
            raise ConnectionError(f"{token} has expired")
"""


def test_a_users_function_is_held_to_its_window_and_fails_like_any_source(project):
    Path("own.py").write_text(OWN)
    Path("broken").touch()
    project.configure(sources={"own": {"type": "own:read", "token": "very-secret"}}, lookback_days=1)
    project.write("a.jsonl", turn() + turn(at="2026-11-01T00:00:00"))
    failure = project.pipeline().fetch(DAYS).failure
    assert (failure.exit_code, "ConnectionError: *** has expired (own.py:10)" in str(failure)) == (3, True)
    assert project.sql("from spans") == []
    Path("broken").unlink()
    assert project.run_days(DAY).items() >= {"days_read": 1, "spans_read": 2, "rejects": 2}.items()
    assert project.run_days(DAY)["days_read"] == 0
    Path("own.py").write_text(OWN + "# edited")
    assert project.run_days(DAY)["days_read"] == 3


def test_a_filter_on_files_waits_for_the_root_in_a_later_file(project):
    root, *children = turn(tools=["a"], session="ann", **{"user.id": "ann"})
    project.configure().write("1.jsonl", children + turn(session="bob", **{"user.id": "bob"}))
    project.run_days(DAY)
    project.configure(sources={"app": {"type": "files", "path": "traces", "user": "ann"}}).run_days(DAY)
    assert project.sql("from sessions") == []
    project.write("2.jsonl", [root])
    project.run_days(DAY)
    assert project.sql("select session_id, n_tool_calls from sessions") == [("ann", 1)]
    assert project.run_days(DAY)["parts_read"] == 0


def test_a_renamed_file_lists_its_reject_once(project):
    path = project.configure().write("a.jsonl", lines(turn()) + b"oops")
    project.run_days(DAY)
    path.rename(path.with_name("b.jsonl"))
    project.run_days(DAY)
    assert [Path(part).name for (part,) in project.sql("select part from rejects")] == ["b.jsonl"]


@given(st.lists(st.sampled_from(["ann", "anne", "7", 7, None]), max_size=6), st.integers(), st.integers(1, 5))
def test_a_filter_passes_whole_traces_in_any_order(users, seed, size):
    traces = [read(lines(turn(tools=["a"], **{"user.id": user}))) for user in users]
    spans = [span for trace in traces for span in trace]
    random.Random(seed).shuffle(spans)
    batches = TraceFilter({"user": ["ann", "7"]}).apply(spans[at : at + size] for at in range(0, len(spans), size))
    expected = [span for trace, user in zip(traces, users, strict=True) if user in ("ann", "7", 7) for span in trace]
    assert sorted(span.span_id for batch in batches for span in batch) == [span.span_id for span in expected]


def test_streams_that_are_read_at_once_lose_no_item_and_no_error():
    assert sorted(interleaved([range(0, 500), [], range(500, 600)])) == list(range(600))
    with pytest.raises(ZeroDivisionError):
        list(interleaved([range(100), (1 / each for each in (1, 0))]))


def test_a_chat_with_no_time_keeps_its_day_until_another_is_named(project):
    path = project.write("chat.json", b'[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]')
    days = []
    for changed, options in ((1_796_090_000, []), (1_796_990_000, []), (1_796_990_000, ["--day", "2026-11-05"])):
        os.utime(path, (changed, changed))
        assert project.cli("score", path, *options).code == 0
        days += project.sql("select day::varchar from sessions")
    assert days == [(DAY,), (DAY,), ("2026-11-05",)]
