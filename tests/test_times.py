from datetime import date

import pytest

from eval_pipeline import InputError
from eval_pipeline.times import parse_day


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-13", " 2026/12/13", "20261213", "2026-12-12T23:30:00-02:00"),
        *("13/12/2026", "12/13/2026", "13.12.2026", "13 Dec 2026", "13-DEC-2026", "Sunday, December 13th, 2026"),
    ],
)
def test_a_day_may_be_spelled_in_any_way_that_has_one_meaning(text):
    assert parse_day(text) == date(2026, 12, 13)


@pytest.mark.parametrize(
    "text",
    [
        "01/02/2026",
        "13/12/26",
        "December 2026",
        "12/2026",
        "2026",
        "Monday 2026",
        "Monday Dec 2026",
        "30.02.2026",
        "2026-13-12",
        "",
    ],
)
def test_no_part_of_a_day_is_guessed(text):
    with pytest.raises(InputError, match="is not a day"):
        parse_day(text)
