"""Readings as CloudWatch metrics."""

import math
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any
from urllib.parse import quote

import msgspec

from eval_pipeline.config import Config
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake import Lake
from eval_pipeline.monitors.reading import Reading, stored_readings

_MAX_AGE_DAYS = 13  # CloudWatch refuses a point that is over two weeks old
_BATCH = 300  # with the longest dimensions, still under the limits of 1,000 metrics and 1 MB a request
_MAX_DIMENSION = 255


def publish_metrics(config: Config, lake: Lake, now: datetime, readings: Sequence[Reading]) -> None:
    """Sends today's among these readings, and those up to the last finished day among them that have not been sent.

    CloudWatch cannot replace a point, only add to it, so the lake notes which have gone.
    """
    from eval_pipeline.aws import explained

    assert config.metrics
    with config.using("metrics"):
        settings = config.metrics
    client, store, today = config.aws_client("cloudwatch", settings.region), lake.store, now.date()
    notes = f"_metrics_sent/{fingerprint(settings.namespace, client.meta.region_name)}"
    with store.lock(["metrics"]), explained("CloudWatch"):
        first = today - timedelta(days=_MAX_AGE_DAYS)
        sent = defaultdict(list, msgspec.json.decode(store.read(notes) or b"{}", type=dict[date, list[str]]))
        known = {(day, key) for day, keys in sent.items() for key in keys}
        last = max((each.day for each in readings if each.day < today), default=date.min)
        finished = stored_readings(store, first, last) if first <= last else []
        running = [each for each in readings if each.day == today]
        due = [each for each in (*finished, *running) if _is_measured(each) and (each.day, _key(each)) not in known]
        for at in range(0, len(due), _BATCH):
            batch = due[at : at + _BATCH]
            client.put_metric_data(Namespace=settings.namespace, MetricData=[_datum(each, now) for each in batch])
            for each in batch:
                sent[each.day].append(_key(each))
            store.write(notes, msgspec.json.encode({day: keys for day, keys in sent.items() if first <= day < today}))


def _is_measured(reading: Reading) -> bool:
    """An unknown day's value is of a part, and would stand in CloudWatch for good."""
    value = reading.value
    return value is not None and math.isfinite(value) and abs(value) < 2.0**360 and reading.status != "unknown"


def _key(reading: Reading) -> str:
    return fingerprint(reading[:5])


def _datum(reading: Reading, now: datetime) -> dict[str, Any]:
    is_today = reading.day == now.date()
    return {
        "MetricName": reading.monitor,
        "Dimensions": [{"Name": name, "Value": _dimension(value)} for name, value in _dimensions(reading, is_today)],
        # A day's last second: an older point would take up to two days to show.
        "Timestamp": now if is_today else datetime.combine(reading.day, time(23, 59, 59), now.tzinfo),
        "Value": reading.value,
    }


def _dimension(value: str) -> str:
    """CloudWatch takes only short ASCII. Two versions must still not share a metric."""
    plain = quote(value, safe=string.punctuation + (" " if value.strip() else ""))
    return plain if len(plain) <= _MAX_DIMENSION else f"{plain[: _MAX_DIMENSION - 40]}~{fingerprint(value)}"


def _dimensions(reading: Reading, is_today: bool) -> Iterator[tuple[str, str]]:
    yield "Period", "today" if is_today else "day"
    named = {"Source": reading.source, "AgentVersion": reading.agent_version, "Evaluator": reading.evaluator}
    yield from ((name, value) for name, value in named.items() if value)
