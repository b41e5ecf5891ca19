"""Simulated conversations on a loopback stand-in of fixed latency, beside strands-agents-evals.

python -m benchmarks.simulation [--conversations N] [--in-flight N] [--latency S] [--repeats N] [--no-peer]

Each conversation has five turns, and so five calls of the simulator, against a target that answers at once. The ideal
time is that of those calls alone, in as many waves as the conversations need. Ours also stores, maps and scores each
conversation and keeps every reply. The peer only holds them, in a thread each, as its simulator is not async.
"""

import json
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import judge_server
from benchmarks.conversing import contest, options, peer_model, start
from benchmarks.measure import at_least, at_most, table

TURNS = 5
PERSONA, GOAL = "A first-time buyer, polite and brief.", "Find a used SUV under $20,000, and its monthly cost."
ANSWER = "We have a 2019 Mazda CX-5 (V103) for $17,800. It has done 67,000 miles."


class EndlessUser(judge_server.Judge):
    def openai(self, request: dict[str, Any]) -> dict[str, Any]:
        """The peer also offers a tool that checks the goal with another model call. It is never chosen."""
        tools = [each for each in request.get("tools", ()) if "stop" in each["function"]["parameters"]["properties"]]
        return super().openai(request | {"tools": tools})

    def filled(self, schema: dict[str, Any]) -> dict[str, Any]:
        move = {"status": "continue", "stop": False, "stop_reason": None, "message": "And what about the next one?"}
        return {name: move.get(name, "I do not have all that I came for yet.") for name in schema["properties"]}


def ours(url: str, n: int, in_flight: int) -> None:
    from eval_pipeline import Case, Suite

    async def target(case: object) -> str:
        return ANSWER

    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "evals.yaml")
        config.write_text(json.dumps({"judge": {"model": "openai:m", "base_url": url, "concurrency": in_flight}}))
        cases = [Case(name=str(number), input=f"Hello, I am customer {number}.") for number in range(n)]
        user = {"persona": PERSONA, "goal": GOAL, "max_turns": TURNS}
        result = Suite(config=config, target=target, cases=cases, simulated_user=user, concurrency=in_flight).run()
        assert result.lake.rows("select sum(n_turns) as n from trials where status = 'scored'") == [{"n": n * TURNS}]


def peer(url: str, n: int, in_flight: int) -> None:
    from strands_evals import ActorSimulator
    from strands_evals.types.simulation import ActorProfile

    new_model = peer_model(url)

    def converse(number: int) -> None:
        model = new_model()
        profile = ActorProfile(traits={}, context=PERSONA, actor_goal=GOAL)
        user = ActorSimulator(profile, f"Hello, I am customer {number}.", model=model, max_turns=TURNS)
        while user.has_next():
            user.act(ANSWER)

    with ThreadPoolExecutor(in_flight) as threads:
        list(threads.map(converse, range(n)))


def main() -> None:
    given = options(__doc__, "--conversations", 0.5)
    ideal = math.ceil(given.n / given.in_flight) * TURNS * given.latency
    own, *others = figures = list(contest(__spec__.name, given))
    assert {each.calls for each in figures} == {TURNS}
    goals = [at_most(own.wall / ideal, 1.25, "{:g} times the ideal")]
    goals += [at_least(each.times_ours, 2, "{:g} times our CPU") for each in others]
    title = f"{given.n:,} conversations, {given.in_flight} in flight, {given.latency:g} s a call"
    rows = [
        (each.name, f"{each.wall:.1f} s", f"{each.wall / ideal:.2f}", f"{each.cpu:.1f} s", goal)
        for each, goal in zip(figures, goals, strict=True)
    ]
    table((title, "Wall", "Times the ideal", "CPU", "Goal"), rows)


if __name__ == "__main__":
    start(main, lambda latency: EndlessUser(latency, "", False), {"ours": ours, "peer": peer})
