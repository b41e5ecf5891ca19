"""Scores trace files from Python, with a built-in evaluator and one of your own.

python examples/own_evaluator.py demo/traces
"""

import sys

from eval_pipeline import Lake, Score, ToolCall, evaluator, score


@evaluator(layer="tool_use")
def quick_tool(call: ToolCall, max_ms: float = 1000) -> Score:
    if call.duration_ms is None:
        return Score(status="not_applicable", reason="The call has no span of its own.")
    return Score(call.duration_ms <= max_ms, f"{call.name} took {call.duration_ms:.0f} ms.")


scores = score(sys.argv[1], evaluators=["no_tool_errors", quick_tool(max_ms=600)], lake="lake")
print(scores.groupby("evaluator").score.agg(["mean", "count"]))

slow_calls = """
select name, count(*) as slow from scores join tool_calls using (session_id, seq)
where evaluator = 'quick_tool' and not passed group by name
"""
print(Lake("lake").sql(slow_calls))
