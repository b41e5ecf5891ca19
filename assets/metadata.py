"""Tables for the assets' pages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg

_MAX_ROWS = 100


def table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> dg.TableMetadataValue:
    """A table, unlike Markdown, shows its values as text."""
    records = [
        dg.TableRecord({name: round(row[name], 4) if isinstance(row[name], float) else row[name] for name in columns})
        for row in list(rows)[:_MAX_ROWS]
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in columns]))
