"""A dealer's made-up vehicles, and the tools that look at them."""

from typing import Any

from strands import tool

_FIELDS = ("id", "make", "model", "body", "year", "miles", "price")


def _vehicles(*rows: tuple[Any, ...]) -> list[dict[str, Any]]:
    return [dict(zip(_FIELDS, row, strict=True)) for row in rows]


STOCK = _vehicles(
    ("V101", "Toyota", "RAV4", "suv", 2022, 31_000, 26_900),
    ("V102", "Honda", "CR-V", "suv", 2020, 54_000, 21_400),
    ("V103", "Mazda", "CX-5", "suv", 2019, 67_000, 17_800),
    ("V104", "Toyota", "Corolla", "sedan", 2021, 42_000, 16_500),
    ("V105", "Honda", "Accord", "sedan", 2023, 18_000, 25_200),
    ("V106", "Hyundai", "Elantra", "sedan", 2018, 81_000, 10_900),
    ("V107", "Ford", "F-150", "truck", 2019, 72_000, 27_500),
    ("V108", "Nissan", "Frontier", "truck", 2017, 94_000, 16_900),
    ("V109", "Volkswagen", "Golf", "hatchback", 2020, 47_000, 15_700),
    ("V110", "Kia", "Rio", "hatchback", 2021, 36_000, 12_800),
)
SOLD = _vehicles(
    ("V071", "Subaru", "Forester", "suv", 2018, 76_000, 15_900),
    ("V074", "Nissan", "Altima", "sedan", 2019, 63_000, 12_400),
    ("V078", "Toyota", "Tacoma", "truck", 2016, 108_000, 17_200),
    ("V083", "Honda", "Fit", "hatchback", 2018, 58_000, 11_600),
)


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
