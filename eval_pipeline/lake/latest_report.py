"""The report that each sweep leaves in the lake. It quotes transcripts, so it goes whenever any are erased."""

from eval_pipeline.lake.store import Store

PATH = "reports/latest.html"
LOCK = "report"


def remove_report(store: Store) -> None:
    with store.lock([LOCK]):
        store.remove(PATH)
