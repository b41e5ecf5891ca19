"""Trace file to stored scores with eval-pipeline, by the same code as the `score` command."""

import sys
from pathlib import Path

import pandas  # noqa: F401 - pyarrow imports it on first use, which is start-up
import pyarrow.dataset  # noqa: F401 - as DuckDB does this

from benchmarks.measure import measure
from eval_pipeline.config import load_config
from eval_pipeline.pipeline import Pipeline

EVALUATORS = [
    {"type": "tool_called", "tool": "search_stock"},
    {"type": "contains", "value": "a month"},
    {"type": "starts_with", "value": "We have"},
]

if __name__ == "__main__":
    traces, lake = map(Path, sys.argv[1:])
    measure(lambda: Pipeline(load_config(lake=lake), EVALUATORS).score_files([traces]).summary)
