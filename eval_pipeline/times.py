"""Conversions between nanoseconds, UTC datetimes and days."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from eval_pipeline.errors import InputError

Day = date | str | None  # as a user gives it
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
NS_PER_DAY = 86_400 * 10**9


def to_datetime(ns: int) -> datetime:
    return EPOCH + _MICROSECOND * (ns // 1000)


def to_ns(moment: datetime) -> int:
    """Nanoseconds since 1970. A time with no offset is taken as UTC."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - EPOCH) // _MICROSECOND * 1000


def today() -> date:
    return datetime.now(UTC).date()


def day_range(first: date, last: date) -> list[date]:
    """The days from `first` to `last`, both included."""
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def day_bounds(first: Day, last: Day) -> tuple[date, date]:
    """An end that is not given is open."""
    start, end = parse_day(first or date.min), parse_day(last or date.max)
    if start > end:
        raise InputError(f"The first day, {start}, is after the last, {end}.")
    return start, end


def parse_day(day: date | str) -> date:
    """A day from a date, the UTC day of a datetime, or text in any spelling that can mean only one day.

    `today`, `yesterday` and `30 days ago` count from the present day in UTC.
    """
    if isinstance(day, datetime):
        return to_datetime(to_ns(day)).date()
    text = str(day).strip()
    if past := re.fullmatch(r"today|(yesterday)|(\d{1,5}) days? ago", text.lower()):
        return today() - timedelta(days=1 if past[1] else int(past[2] or 0))
    with suppress(ValueError):
        if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", text):
            return date(*map(int, parts.groups()))
        return parse_day(datetime.fromisoformat(text))
    meanings = _meanings(text) if re.fullmatch(r"[\w ,./-]{1,30}\b\d{4}", text) else []
    if len(meanings) == 1:
        return meanings[0]
    why = f": it could be {meanings[0]} or {meanings[1]}" if meanings else ""
    raise InputError(f"{day!r} is not a day{why}. Write it as year-month-day, such as {today()}, or as '3 days ago'.")


def _meanings(text: str) -> list[date]:
    """What a day that ends in its year can stand for, with the month first or the day."""
    from dateutil.parser import parse

    found = set()
    for day_first in (False, True):
        with suppress(ValueError, OverflowError):
            # A part that is left out is taken from the default, so two defaults show it.
            days = {parse(text, dayfirst=day_first, default=EPOCH + timedelta(n)).date() for n in (0, 446)}
            found |= days if len(days) == 1 else set()
    return sorted(found)
