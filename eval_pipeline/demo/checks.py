"""The dealer's own evaluators."""

import re

from eval_pipeline import Score, Turn, evaluator, not_applicable
from eval_pipeline.demo.inventory import STOCK


@evaluator(layer="output")
def offer_is_in_stock(turn: Turn) -> Score:
    """Every vehicle that the agent offers is for sale."""
    offered = set(re.findall(r"V\d+", turn.output or ""))
    if not offered:
        return not_applicable("No vehicle was offered.")
    sold = offered - {vehicle["id"] for vehicle in STOCK}
    return Score(not sold, f"Offered {', '.join(sorted(sold))}, which is not in stock." if sold else "All in stock.")
