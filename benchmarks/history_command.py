"""Runs the command in its arguments, and measures it apart from its start-up."""

import sys

import pandas  # noqa: F401 - pyarrow imports it on first use, which is start-up
import pyarrow.dataset  # noqa: F401 - as DuckDB does this

import eval_pipeline.evaluators.judging
import eval_pipeline.launch  # noqa: F401 - Dagster
from benchmarks.measure import measure
from eval_pipeline.cli import app

if __name__ == "__main__":
    measure(lambda: app(sys.argv[1:], standalone_mode=False))
