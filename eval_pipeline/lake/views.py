"""A view: a query that SQL can name like a table. It has no files."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class View:
    name: str
    query: str  # over tables, and over the views before it in the catalogue
    about: str = ""
