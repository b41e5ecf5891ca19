"""The overhead of a trial, beside strands-agents-evals: the CPU that a harness adds to calling the target alone.

python -m benchmarks.trials [--trials N] [--repeats N] [--no-peer]

Both harnesses trace, map and score each trial. Ours always stores it, so that a run can be resumed and queried. The
peer is measured doing the same, with its result store and report file, and also keeping everything in memory.
Each is warmed up on a few trials first, and gets the kind of function and the workers that suit it best.
"""

import argparse
import asyncio
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import median
from typing import Any

from benchmarks.measure import at_least, measure, run, table

TARGETS = ("no-op", "strands")
IN_FLIGHT = 256
QUESTION, ANSWER = "Do you have any suvs under $20,000?", "We have a 2019 Mazda CX-5 (V103) for $17,800."


def agent() -> Any:
    """A real Strands agent on a scripted model: two model calls and one tool call."""
    from eval_pipeline.demo.agent import OLD_VERSION, dealer_agent

    return dealer_agent(OLD_VERSION)


async def no_op(case: object) -> str:
    return ANSWER


async def fresh_agent(case: object) -> Any:
    return agent()


def alone(target: str, n: int) -> None:
    async def calls() -> None:
        for _ in range(n):
            answer = await (no_op(None) if target == "no-op" else agent().invoke_async(QUESTION))
            assert str(answer).strip() == ANSWER

    asyncio.run(calls())


def ours(target: str, n: int) -> None:
    from eval_pipeline import Case, Suite

    cases = [Case(name=f"case-{number}", input=QUESTION, expected_output=ANSWER) for number in range(n)]
    checks = ["equals"] if target == "no-op" else ["equals", {"type": "tool_called", "tool": "search_stock"}]
    with tempfile.TemporaryDirectory() as lake:
        suite = Suite(target=no_op if target == "no-op" else fresh_agent, cases=cases, evaluators=checks, lake=lake)
        assert suite.run().gate.results.passed.values.sum() == n


def peer(target: str, n: int, stored: bool = False) -> None:
    from strands_evals import Case, Experiment, LocalFileTaskResultStore
    from strands_evals.evaluators import Equals, ToolCalled

    cases = [Case(name=f"case-{number}", input=QUESTION, expected_output=ANSWER) for number in range(n)]
    checks = [Equals()] if target == "no-op" else [Equals(), ToolCalled(tool_name="search_stock")]
    # Its traced handler mixes up the spans of cases that overlap, so it has one worker.
    task, workers = (no_op, 10) if target == "no-op" else (_traced_task(), 1)
    with tempfile.TemporaryDirectory() as folder:
        store = LocalFileTaskResultStore(f"{folder}/results") if stored else None
        experiment = Experiment(cases=cases, evaluators=checks)
        report = asyncio.run(experiment.run_evaluations_async(task, max_workers=workers, evaluation_data_store=store))
        if stored:
            report.to_file(f"{folder}/report.json")
    assert sum(report.test_passes) == n * len(checks)


@cache
def _traced_task() -> Callable[[Any], Any]:
    """As its `eval_task` decorator does, but async, which spares it two threads a case."""
    from strands_evals import TracedHandler

    handler = TracedHandler()

    async def task(case: Any) -> Any:
        handler.before(case)
        return handler.after(case, str(await agent().invoke_async(case.input)).strip())

    return task


def in_flight() -> None:
    from eval_pipeline import Case, Suite

    now = most = 0

    async def waits(case: object) -> str:
        nonlocal now, most
        most = max(most, now := now + 1)
        await asyncio.sleep(1)
        now -= 1
        return ANSWER

    cases = [Case(name=str(number), input=QUESTION, expected_output=ANSWER) for number in range(IN_FLIGHT)]
    with tempfile.TemporaryDirectory() as lake:
        suite = Suite(target=waits, cases=cases, concurrency=IN_FLIGHT, lake=lake)
        suite.run(limit=1)  # to warm up
        started = time.perf_counter()
        suite.run().require()
        took = time.perf_counter() - started
    table(
        ("Async trials of 1 s", "In flight at once", "Wall", "Goal"),
        [(IN_FLIGHT, most, f"{took:.2f} s", at_least(most, IN_FLIGHT))],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--only", choices=TARGETS)
    options = parser.parse_args()
    peers = {} if options.no_peer else {"peer-stored": "storing results", "peer": "in memory"}
    rows = []
    for target in [options.only] if options.only else TARGETS:
        rounds = [  # in turns, so that a slow minute hits all
            [
                run("benchmarks.trials", "--child", name, target, options.trials)["cpu"]
                for name in ("alone", "ours", *peers)
            ]
            for _ in range(options.repeats)
        ]
        base, *totals = (median(each) * 1000 / options.trials for each in zip(*rounds, strict=True))
        own, *others = (total - base for total in totals)
        rows.append((target, "eval-pipeline", f"{own:.2f} ms", "", ""))
        for way, added in zip(peers.values(), others, strict=True):
            rows.append((target, f"The peer, {way}", f"{added:.2f} ms", f"{added / own:.1f}", at_least(added / own, 2)))
    table((f"Target, {options.trials:,} trials", "Harness", "CPU added to a trial", "Times ours", "Goal"), rows)
    in_flight()


def child(name: str, target: str, n: int) -> None:
    work = {"alone": alone, "ours": ours, "peer": peer, "peer-stored": partial(peer, stored=True)}[name]
    work(target, 5)
    gc.collect()
    gc.freeze()  # as a long-running process would have, so that none pays for walking its imports
    measure(lambda: work(target, n))


if __name__ == "__main__":
    child(sys.argv[2], sys.argv[3], int(sys.argv[4])) if sys.argv[1:2] == ["--child"] else main()
