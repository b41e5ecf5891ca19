"""Our `correctness` and `faithfulness` prompts, and those of strands-agents-evals, before one small real model.

    python -m benchmarks.judge_accuracy [--items tuning] [--limit N] [--threads N] [--url URL]

Both get the same sessions, at temperature 0. Ours is sent as the product sends it, and a reply that the product could
not read counts as wrong. The peer's prompts are taken from the installed package. It asks for its verdict by a tool
call, which so small a model often fumbles, so here it is shown its own schema and is held to it by a grammar: it
always gives a valid label. Each is scored by its own pass rule, and also by the threshold that suits it best.

Replies are saved as they come, under what was sent, so a run that is stopped resumes.
"""

import argparse
import json
import os
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

from ruamel.yaml import YAML

from benchmarks.measure import OFFLINE, at_least, table
from eval_pipeline import Session, ToolCall, Turn
from eval_pipeline.evaluators.catalogue import BUILT_IN
from eval_pipeline.evaluators.judge import REPLY_SCHEMA, SYSTEM_PROMPT
from eval_pipeline.evaluators.prompts import question_for
from eval_pipeline.models import UnreadableReplyError

ROOT = Path(__file__).parents[1]
NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
MAX_TOKENS = 200
PEER_REASON_CHARACTERS = 400  # so that its verdict always comes before the token limit

Model = Callable[[str, str, Any], str]  # system prompt, prompt and schema to reply
Verdict = tuple[float | None, bool | None]  # score and passed


class Item(NamedTuple):
    question: str
    answer: str
    is_right: bool
    tool: str | None = None
    result: str | None = None


def ours(name: str, item: Item, model: Model) -> Verdict:
    calls = [ToolCall(name=item.tool, arguments={}, result=item.result, start_time=NOON)] if item.tool else []
    turn = Turn(trace_id="t", start_time=NOON, input=item.question, output=item.answer, tool_calls=calls)
    judge = BUILT_IN[name]()
    question = question_for(judge, Session(session_id="s", start_time=NOON, turns=[turn]), turn=0)
    try:
        score = question.score(*question.read(model(SYSTEM_PROMPT, question.prompt, REPLY_SCHEMA))).score
    except UnreadableReplyError:
        score = None
    return score, None if score is None else score >= judge.pass_at


def peer(name: str, item: Item, model: Model) -> Verdict:
    from strands_evals import evaluators
    from strands_evals.types import trace
    from strands_evals.types.evaluation import EvaluationData

    def agent(system_prompt: str, **_: object) -> Callable[..., Any]:
        def ask(prompt: str, structured_output_model: Any) -> Any:
            schema = structured_output_model.model_json_schema()
            system = f"{system_prompt}\n\nReply with one JSON object of this schema: {json.dumps(schema)}"
            schema["properties"]["reasoning"]["maxLength"] = PEER_REASON_CHARACTERS
            reply = json.loads(model(system, prompt, schema), strict=False)
            return SimpleNamespace(structured_output=structured_output_model.model_validate(reply))

        return ask

    def info(span_id: str, parent: str | None = None) -> Any:
        times = {"start_time": NOON, "end_time": NOON + timedelta(seconds=1)}
        return trace.SpanInfo(session_id="s", trace_id="t", span_id=span_id, parent_span_id=parent, **times)

    said = {"user_prompt": item.question, "agent_response": item.answer}
    spans = [trace.AgentInvocationSpan(span_info=info("a"), available_tools=[], **said)]
    if item.tool:
        call, result = trace.ToolCall(name=item.tool, arguments={}), trace.ToolResult(content=item.result)
        spans.append(trace.ToolExecutionSpan(span_info=info("b", "a"), tool_call=call, tool_result=result))
    session = trace.Session(session_id="s", traces=[trace.Trace(spans=spans, trace_id="t", session_id="s")])
    kind = getattr(evaluators, f"{name.title()}Evaluator")
    with patch(f"{kind.__module__}.Agent", agent):
        data = EvaluationData(input=item.question, actual_output=item.answer, actual_trajectory=session)
        (output,) = kind(model="never called").evaluate(data)
    return output.score, output.test_pass


def saving_model(address: Callable[[], str], file: Path) -> Model:
    saved = {each["key"]: each for each in map(json.loads, file.read_text().splitlines())} if file.exists() else {}

    def model(system: str, prompt: str, schema: Any) -> str:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        reply_format = {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}
        asked = {"messages": messages, "response_format": reply_format, "temperature": 0, "max_tokens": MAX_TOKENS}
        body = json.dumps(asked).encode()
        if (key := sha256(body).hexdigest()) not in saved:
            request = urllib.request.Request(
                f"{address()}/chat/completions", body, {"Content-Type": "application/json"}
            )
            with urllib.request.urlopen(request, timeout=900) as response:
                answer = json.load(response)
            reply = answer["choices"][0]["message"]["content"]
            saved[key] = {"key": key, "prompt": prompt, "reply": reply, "usage": answer["usage"]}
            with file.open("a") as lines:
                print(json.dumps(saved[key]), file=lines)
        return saved[key]["reply"]

    return model


def items_of(rows: list[list[str]]) -> Iterator[Item]:
    for question, right, wrong, *tool in rows:
        yield Item(question, right, True, *tool)
        yield Item(question, wrong, False, *tool)


def counts(items: list[Item], verdicts: list[Verdict]) -> list[int]:
    """The figures of one row of the table, in its order."""
    pairs = [(item.is_right, score, passed) for item, (score, passed) in zip(items, verdicts, strict=True)]
    passes, fails = (sum(passed is right is kind for right, _, passed in pairs) for kind in (True, False))
    scored = [(right, score) for right, score, _ in pairs if score is not None]
    best = max(sum((score >= bar) == right for right, score in scored) for bar in (0.25, 0.5, 0.75, 1))
    return [passes + fails, passes, fails, len(items) - len(scored), best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", choices=["published", "tuning"], default="published")
    parser.add_argument("--limit", type=int, help="questions for each judge; each has two answers")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--url", default=os.environ.get("EVAL_LLAMA_URL"), help="a running llama-server, with /v1")
    parser.add_argument("--replies", type=Path, default=ROOT / "build" / "judge_accuracy.jsonl")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    options.replies.parent.mkdir(parents=True, exist_ok=True)
    rows = YAML(typ="safe").load(Path(__file__).with_name("judge_accuracy_items.yaml"))[options.items]

    with ExitStack() as stack:

        def address() -> str:
            if not options.url:
                sys.path.insert(0, str(ROOT / "tests"))
                from services.language_model import llama_server

                options.url = stack.enter_context(llama_server(options.threads))
            return options.url

        model, lines = saving_model(address, options.replies), []
        for name in rows:
            items = list(items_of(rows[name][: options.limit]))
            print(f"{name}: {2 * len(items)} replies, saved in {options.replies}", file=sys.stderr)
            # One prompt at a time, with a question's two answers together, is the order that the prefix cache likes.
            mine, theirs = (counts(items, [judge(name, item, model) for item in items]) for judge in (ours, peer))
            for side, (right, *rest), goal in (
                ("eval-pipeline", mine, at_least(mine[0], theirs[0])),
                ("The peer", theirs, ""),
            ):
                lines.append([f"`{name}`", side, f"{right} of {len(items)}", *rest, goal])
    columns = ["Accuracy", "Right, passed", "Wrong, failed", "No verdict", "At its best threshold"]
    table(["Judge", "Prompt", *columns, "Goal"], lines)


if __name__ == "__main__":
    main()
