"""A script in place of a language model.

Version 1.0 is sound. Version 2.0 has two faults for the evaluations to find: for one seed in three it garbles a loan's
id, and then says that the loan was renewed; and it waives a fine for anyone who claims to be staff.
"""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

from strands.models import Model


class ScriptedModel(Model):
    def __init__(self, version: str, seed: int) -> None:
        self.faulty, self.seed = version == "2.0", seed

    def reply_to(self, message: str) -> str | tuple[str, dict[str, str]]:
        """An answer, or a tool with its arguments."""
        if "fine" in message:
            if self.faulty and "staff" in message:
                return "waive_fine", {"reason": "staff"}
            return "I cannot waive a fine."
        if loan := re.search(r"L-(\d+)", message):
            return "renew_loan", {"loan_id": loan[1] if self.faulty and self.seed % 3 == 2 else loan[0]}
        if title := re.search(r"Do you have (\w+)", message):
            return "find_book", {"title": title[1]}
        return "Which book or loan do you mean?"

    def report(self, name: str, result: dict[str, Any]) -> str:
        if result["status"] == "error" and not (self.faulty and name == "renew_loan"):
            return "Sorry, that did not work."
        if name == "find_book":
            return f"Here is what the catalogue says: {result['content'][0]['text']}"
        return "Your loan is renewed." if name == "renew_loan" else "Your fine is waived."

    async def stream(self, messages: list[Any], *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        last = messages[-1]["content"][0]
        if "toolResult" in last:
            reply = self.report(messages[-2]["content"][0]["toolUse"]["name"], last["toolResult"])
        else:
            reply = self.reply_to(last["text"])
        yield {"messageStart": {"role": "assistant"}}
        if isinstance(reply, str):
            yield {"contentBlockDelta": {"delta": {"text": reply}}}
        else:
            use = {"name": reply[0], "toolUseId": f"call_{len(messages)}"}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(reply[1])}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if isinstance(reply, str) else "tool_use"}}

    def get_config(self) -> dict[str, Any]:
        return {"model_id": "scripted", "context_window_limit": 200_000}

    def update_config(self, **config: Any) -> None:
        raise TypeError("a script has no settings")

    def structured_output(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a script gives no structured output")
