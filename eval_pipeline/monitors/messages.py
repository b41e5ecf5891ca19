"""An alert as each destination wants it. Ids, versions and reasons come from traces, and stay text."""

import html
from collections.abc import Mapping
from typing import Any

import msgspec

from eval_pipeline.monitors.alert import Alert
from eval_pipeline.plain_text import shortened

_MAX_FIELD = 300
_MAX_SLACK_TEXT = 3000
_INTERNAL = ("session_ids", "spells", "sent_to", "waiting_for", "delivery_error")


def as_json(alert: Alert, reasons: Mapping[str, str | None]) -> dict[str, Any]:
    fields = {name: value for name, value in msgspec.to_builtins(alert).items() if name not in _INTERNAL}
    examples = [{"session_id": each, "reason": _short(reasons.get(each))} for each in alert.session_ids]
    return {"title": title(alert), **fields, "examples": examples}


def as_text(alert: Alert, reasons: Mapping[str, str | None]) -> str:
    return "\n\n".join([title(alert), *_paragraphs(alert, reasons)])


def as_slack(alert: Alert, reasons: Mapping[str, str | None]) -> dict[str, Any]:
    """Plain-text blocks, in which Slack reads no mention, link or style."""
    return {
        "text": _for_slack(title(alert), 150),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": kind, "text": {"type": "plain_text", "text": _for_slack(text, limit), "emoji": False}}
            for kind, text, limit in (
                ("header", title(alert), 150),
                *(("section", each, _MAX_SLACK_TEXT) for each in _paragraphs(alert, reasons)),
            )
        ],
    }


def title(alert: Alert) -> str:
    """It holds nothing from a trace, as it also goes where text cannot be marked as plain."""
    what = f"{alert.monitor} ({alert.evaluator})" if alert.evaluator not in (None, alert.monitor) else alert.monitor
    return f"Alert on {alert.day}: {what}"


def _paragraphs(alert: Alert, reasons: Mapping[str, str | None]) -> list[str]:
    facts = {"Source": alert.source, "Agent version": alert.agent_version}
    facts |= {"Last seen": str(alert.last_day)} if alert.last_day > alert.day else {}
    examples = [": ".join(filter(None, map(_short, (each, reasons.get(each))))) for each in alert.session_ids]
    return [
        alert.message,
        "\n".join(f"{name}: {_short(value)}" for name, value in {**facts, "Alert": alert.alert_id}.items() if value),
        *(["\n".join(["Examples, to read with eval-pipeline show SESSION_ID:", *examples])] if examples else []),
    ]


def _short(text: str | None) -> str | None:
    return text and shortened("".join(each if each.isprintable() else " " for each in text[:2000]), _MAX_FIELD)


def _for_slack(text: str, limit: int) -> str:
    escaped = html.escape(text, quote=False)
    if len(escaped) <= limit:
        return escaped
    head, mark, tail = escaped[: limit - 1].rpartition("&")
    return f"{head if mark and ';' not in tail else escaped[: limit - 1]}…"  # never half an entity
