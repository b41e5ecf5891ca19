"""A day of real Strands spans from a real OpenSearch: our fetch, against the peer's provider asking by session id.

python -m benchmarks.opensearch [SPANS]      # with EVAL_OPENSEARCH_URL, or else it starts a server

We store the spans in the lake and map them to sessions. The peer is told every session's id, and returns its sessions
in memory. Times are on the clock, since much of the work is the server's. The last row only downloads the same pages,
and reads no span: no client can be further ahead than that.
"""

import json
import os
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import date
from itertools import islice
from pathlib import Path
from unittest import mock

import urllib3

from benchmarks.measure import at_least, measure, run, table

DAY = date(2026, 12, 1)
PEER_THREADS = (1, 4)


def ours(url: str, index: str, n_spans: str, n_sessions: str, stages: str) -> None:
    import pandas  # noqa: F401 - Arrow imports it on first use, and imports are not timed

    from eval_pipeline.config import Config
    from eval_pipeline.pipeline import Pipeline
    from eval_pipeline.sources import opensearch  # noqa: F401

    with tempfile.TemporaryDirectory() as lake:
        pipeline = Pipeline(Config(lake=lake, sources={"search": {"type": "opensearch", "url": url, "index": index}}))

        def work() -> None:
            assert pipeline.fetch([DAY]).counts([DAY])["spans_stored"] == int(n_spans)
            assert stages == "fetch" or pipeline.build_sessions([DAY]) == int(n_sessions)

        measure(work)


def download(url: str, index: str) -> None:
    from eval_pipeline.config import Config
    from eval_pipeline.sources import Window, opensearch
    from eval_pipeline.sources.remote import Remote

    source = Remote(Config(sources={"search": {"type": "opensearch", "url": url, "index": index}}), "search").backend
    with mock.patch.object(opensearch, "_spans", lambda hits, page: []):
        measure(lambda: list(source.read(Window.of(DAY), None)))


def peer(url: str, index: str, n_sessions: str, threads: str) -> None:
    import gc

    from strands_evals.providers import OpenSearchProvider

    provider = OpenSearchProvider(host=url, index=index)
    gc.disable()

    def one(number: int) -> bool:
        return bool(provider.get_evaluation_data(f"s-{number}")["output"])

    def work() -> None:
        with ThreadPoolExecutor(int(threads)) as pool:
            assert sum(pool.map(one, range(int(n_sessions)))) > 0.9 * int(n_sessions)  # a few end in a crash

    measure(work)


def generate(folder: str, n_spans: str) -> None:
    """With Strands' latest conventions, since the peer finds no messages in its default ones."""
    from benchmarks import strands_traces

    exporter = strands_traces.start_tracing()
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    with mock.patch.object(strands_traces, "start_tracing", return_value=exporter):
        print(json.dumps(strands_traces.write(Path(folder), int(n_spans))))


def load(url: str, index: str, n_spans: int) -> dict[str, int]:
    """In the one shape that the peer reads, with the session's id on every span."""
    from eval_pipeline.traces.formats import read_spans
    from tests.support.stored_shapes import MAPPED, PLAIN, document

    def call(method: str, path: str, body: str = "{}") -> dict:
        reply = urllib3.request(
            method, f"{url}/{index}{path}", body=body or None, headers={"content-type": "application/json"}, timeout=600
        )
        assert reply.status == 200 and not reply.json().get("errors"), reply.data[:1000]
        return reply.json()

    def line(span) -> str:
        stored = document(span, PLAIN)
        stored["attributes"]["gen_ai.conversation.id"] = stored["attributes"]["session.id"]
        return f'{{"index":{{"_id":"{span.trace_id}/{span.span_id}"}}}}\n{json.dumps(stored)}\n'

    call("PUT", "", json.dumps({"settings": {"number_of_replicas": 0}, "mappings": MAPPED}))
    with tempfile.TemporaryDirectory() as folder:
        size = run(__spec__.name, "generate", folder, n_spans)
        with Path(folder, "arrival.jsonl").open("rb") as file:
            lines = (line(span) for batch in read_spans(file) for span in batch)
            while body := "".join(islice(lines, 1000)):
                call("POST", "/_bulk", body)
    call("POST", "/_refresh", "")
    return size


def main(n_spans: int) -> None:
    sys.path.insert(0, "tests")
    from services.servers import opensearch

    given, index = os.environ.get("EVAL_OPENSEARCH_URL"), f"benchmark-{uuid.uuid4().hex[:8]}"
    with nullcontext(given) if given else opensearch() as url:
        try:
            size = load(url, index, n_spans)
            counts = size["spans"], size["sessions"]
            contenders = {
                "eval-pipeline, to stored spans": ("ours", *counts, "fetch"),
                "eval-pipeline, to stored sessions": ("ours", *counts, "map"),
                **{f"The peer, {n} at a time": ("peer", size["sessions"], n) for n in PEER_THREADS},
                "Our pages, downloaded and not read": ("download",),
            }
            run(__spec__.name, "download", url, index)  # so that nobody pays for the server's cold start
            run(__spec__.name, "peer", url, index, min(size["sessions"], 1000), max(PEER_THREADS))
            figures = {name: run(__spec__.name, who, url, index, *more) for name, (who, *more) in contenders.items()}
        finally:
            urllib3.request("DELETE", f"{url}/{index}")
    best_peer = min(each["wall"] for name, each in figures.items() if name.startswith("The peer"))
    rows = [
        [
            name,
            f"{each['wall']:.1f} s",
            f"{each['cpu']:.1f} s",
            f"{each['megabytes']:,.0f} MB",
            f"{best_peer / each['wall']:.1f}",
            at_least(best_peer / each["wall"], 5) if "spans" in name else "",
        ]
        for name, each in figures.items()
    ]
    what = f"{size['spans']:,} spans in {size['sessions']:,} sessions from OpenSearch"
    table([what, "Wall", "CPU", "Peak memory", "Times the peer's best speed", "Goal"], rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (ours, peer, download, generate)}
    if sys.argv[1:] and sys.argv[1] in parts:
        parts[sys.argv[1]](*sys.argv[2:])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
