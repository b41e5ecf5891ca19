"""Conversions between nanoseconds, UTC datetimes and days."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from eval_pipeline.errors import InputError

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


def parse_day(day: date | str) -> date:
    """A day from a date, the UTC day of a datetime, or text with the year first: any other order is ambiguous."""
    if isinstance(day, datetime):
        return to_datetime(to_ns(day)).date()
    with suppress(ValueError):
        if parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", str(day).strip()):
            return date(*map(int, parts.groups()))
        return parse_day(datetime.fromisoformat(str(day).strip()))
    raise InputError(f"{day!r} is not a day. Write it as year-month-day, such as {today()}.")
