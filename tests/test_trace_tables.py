"""A table of traces as a spreadsheet saves it."""

from io import BytesIO

import pytest

from eval_pipeline.traces.formats import read_spans

TABLE = b"id,trace_id,type,start_time\r\nrun,t,AGENT,2026-12-01 12:00:00\r\n"


@pytest.mark.parametrize("title", [b"", b"Export\r\n\r\n", b"[Draft] traces,,\r\n,,\r\n"])
def test_a_title_above_the_header_is_passed_over_under_any_file_name(title):
    ((span,),) = read_spans(BytesIO(title + TABLE), "export.txt")
    assert (span.trace_id, span.span_id) == ("t", "run")
