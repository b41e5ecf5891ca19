"""A dealer's made-up vehicles."""

from typing import Any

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
