"""What the benchmarks of conversations share: a stand-in model in one process, and each contender in another."""

import argparse
import asyncio
import gc
import json
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple
from urllib.request import urlopen

from benchmarks import judge_server
from benchmarks.measure import measure, run

_NAMES = {"ours": "eval-pipeline", "peer": "The peer"}


class Figures(NamedTuple):
    name: str
    wall: float
    cpu: float
    times_ours: float  # of the CPU
    calls: float  # to the model, for one conversation


def options(description: str | None, size: str, latency: float) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(size, dest="n", type=int, default=200)
    parser.add_argument("--in-flight", type=int, default=64)
    parser.add_argument("--latency", type=float, default=latency)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    return parser.parse_args()


def contest(module: str, given: argparse.Namespace) -> Iterator[Figures]:
    """Ours, and then the peer's."""
    command = [sys.executable, "-m", module, "--serve", str(given.latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, base, before = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1", None, 0
            for name in ["ours"] + ["peer"] * (not given.no_peer):
                rounds = [run(module, "--child", name, url, given.n, given.in_flight) for _ in range(given.repeats)]
                with urlopen(f"{url}/counts") as reply:
                    calls = json.load(reply)["calls"] - before
                wall, cpu = (median(each[key] for each in rounds) for key in ("wall", "cpu"))
                base, before = base or cpu, before + calls
                yield Figures(_NAMES[name], wall, cpu, cpu / base, calls / given.repeats / (given.n + 1))
        finally:
            server.terminate()


def peer_model(url: str) -> Callable[[], Any]:
    """Each of the peer's calls has an HTTP client of its own. This spares each loading the certificates."""
    from strands.models.openai import OpenAIModel

    certificates = ssl.create_default_context()
    ssl.create_default_context = lambda *_, **__: certificates
    return lambda: OpenAIModel(client_args={"base_url": url, "api_key": "none"}, model_id="m", stream=False)


def start(
    main: Callable[[], None],
    stand_in: Callable[[float], judge_server.Judge],
    contenders: Mapping[str, Callable[[str, int, int], None]],
) -> None:
    match sys.argv[1:]:
        case ["--serve", latency]:
            asyncio.run(judge_server.serve(stand_in(float(latency))))
        case ["--child", name, url, n, in_flight]:
            contenders[name](url, 1, 1)
            gc.collect()
            gc.freeze()  # as a long-running process would have, so that none pays for walking its imports
            measure(lambda: contenders[name](url, int(n), int(in_flight)))
        case _:
            main()
