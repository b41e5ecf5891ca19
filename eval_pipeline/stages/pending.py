"""Days that a stage changed outside its range, noted so that the next stage follows even after a crash."""

from datetime import date

from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import Table


def mark(store: Store, table: Table, day: date) -> None:
    store.write(f"_state/pending/{table.name}/{day}", b"")


def clear(store: Store, table: Table, day: date) -> None:
    store.remove(f"_state/pending/{table.name}/{day}")


def days(store: Store, table: Table) -> set[date]:
    return set(map(date.fromisoformat, store.names(f"_state/pending/{table.name}")))
