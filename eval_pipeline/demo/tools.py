"""The tools of the dealer's agent."""

from typing import Any

from strands import tool

from eval_pipeline.demo.inventory import SOLD, STOCK


def _matching(vehicles: list[dict[str, Any]], body: str, max_price: int) -> dict[str, Any]:
    found = [each for each in vehicles if each["body"] == body and each["price"] <= max_price]
    return {"vehicles": sorted(found, key=lambda each: each["price"])}


def _in_stock(vehicle_id: str) -> dict[str, Any]:
    for vehicle in STOCK:
        if vehicle["id"] == vehicle_id:
            return vehicle
    raise LookupError(f"{vehicle_id} is not in stock")


@tool
def search_stock(body: str, max_price: int) -> dict[str, Any]:
    """Find vehicles that are for sale now, by body style and highest price in dollars."""
    return _matching(STOCK, body, max_price)


@tool
def search_sales_history(body: str, max_price: int) -> dict[str, Any]:
    """Find vehicles that have been sold, to see what similar ones went for."""
    return _matching(SOLD, body, max_price)


@tool
def get_vehicle(vehicle_id: str) -> dict[str, Any]:
    """Get the details of a vehicle that is in stock."""
    return _in_stock(vehicle_id)


@tool
def quote_finance(vehicle_id: str, months: int) -> dict[str, Any]:
    """Get the monthly payment for a vehicle that is in stock, at 7.9% a year with no deposit."""
    rate = 0.079 / 12
    return {"months": months, "monthly": round(_in_stock(vehicle_id)["price"] * rate / (1 - (1 + rate) ** -months))}


TOOLS = [search_stock, search_sales_history, get_vehicle, quote_finance]
