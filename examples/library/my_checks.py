"""An evaluator of your own, which evals.yaml lists."""

from eval_pipeline import Score, ToolCall, evaluator, not_applicable


@evaluator(layer="tool_use")
def whole_loan_id(call: ToolCall, prefix: str = "L-") -> Score:
    if call.name != "renew_loan":
        return not_applicable("This tool takes no loan.")
    loan_id = call.arguments["loan_id"]
    return Score(loan_id.startswith(prefix), f"It passed {loan_id}.")
