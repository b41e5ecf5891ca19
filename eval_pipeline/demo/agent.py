"""The dealer's agent in two versions. The newer one mistakes a question about a budget for one about past sales."""

import json
import re
from functools import partial
from typing import Any

from strands import Agent
from strands.types.content import Messages

from eval_pipeline.demo.scripted_model import ScriptedModel, Use
from eval_pipeline.demo.tools import TOOLS

OLD_VERSION, NEW_VERSION = "1.4.0", "1.5.0"
_PROMPT = (
    "You help a car dealer's customers find a vehicle. Offer only vehicles that are in stock, and give their price."
)


def dealer_agent(version: str, **trace_attributes: Any) -> Agent:
    return Agent(
        name="stock_assistant",
        model=ScriptedModel(partial(_script, version)),
        tools=list(TOOLS),
        system_prompt=_PROMPT,
        callback_handler=None,
        trace_attributes={"gen_ai.agent.version": version, **trace_attributes},
    )


def _script(version: str, messages: Messages) -> str | list[Use]:
    block = messages[-1]["content"][0]
    if "toolResult" in block:
        result = block["toolResult"]
        if result["status"] == "error" and "timed out" in result["content"][0]["text"] and len(messages) == 3:
            return _script(version, messages[:1])  # one more try
        if result["status"] == "error":
            return "I'm sorry, I can't find that vehicle in our stock."
        return _answer(json.loads(result["content"][0]["text"]))

    asked = block["text"].lower()
    body, price = re.search("suv|sedan|truck|hatchback", asked), re.search(r"\$([\d,]+)", asked)
    if body and price:
        tool = "search_sales_history" if version == NEW_VERSION and "budget" in asked else "search_stock"
        return [Use(tool, {"body": body[0], "max_price": int(price[1].replace(",", ""))})]
    said = " ".join(each.get("text", "") for message in messages for each in message["content"])
    if not (mentioned := re.findall(r"V\d+", said)):
        return "Tell me a body style and a price, and I'll look again."
    if months := re.search(r"(\d+) months", asked):
        return [Use("quote_finance", {"vehicle_id": mentioned[-1], "months": int(months[1])})]
    return [Use("get_vehicle", {"vehicle_id": mentioned[-1]})]


def _answer(result: dict[str, Any]) -> str:
    if "monthly" in result:
        return f"That comes to ${result['monthly']} a month over {result['months']} months."
    if "vehicles" not in result:
        return "It has done {miles:,} miles, and the price is ${price:,}.".format(**result)
    if not result["vehicles"]:
        return "We have nothing like that at that price just now."
    return "We have a {year} {make} {model} ({id}) for ${price:,}.".format(**result["vehicles"][0])
