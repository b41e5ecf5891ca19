"""Sends the alerts that are waiting. One that cannot be sent keeps waiting, for the next run."""

import logging
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from urllib.parse import unquote

import msgspec

from eval_pipeline.config import Config
from eval_pipeline.errors import IncompleteError, InputError, PipelineError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake import Lake
from eval_pipeline.monitors import messages
from eval_pipeline.monitors.alert import LOCK, Alert, read_alerts, write_alerts
from eval_pipeline.monitors.examples import reasons
from eval_pipeline.monitors.settings import SnsSettings, WebhookSettings
from eval_pipeline.retry import Patience
from eval_pipeline.settings import SettingError

log = logging.getLogger(__name__)
Send = Callable[[Alert, Mapping[str, str | None]], None]


def deliver(config: Config, lake: Lake) -> list[Alert]:
    """Returns every alert. The lock is held while sending, so that a sweep and the sensor do not both send one."""
    with lake.store.lock([LOCK]):
        alerts = read_alerts(lake.store)
        for name, destination in config.alerts.items():
            send, outage = None, None
            for alert in (each for each in alerts if name in each.waiting_for):
                try:
                    if outage:
                        raise outage
                    send = send or sender(config, name)
                    send(alert, reasons(lake, alert) if destination.reasons else {})
                except PipelineError as error:
                    # A refusal may be of this alert alone, and must not hold up the others.
                    outage = error if isinstance(error, IncompleteError) else None
                    alert.delivery_error = f"{name}: {error}"
                    log.warning("The alert %s is kept, to be sent to %s later. %s", alert.alert_id, name, error)
                else:
                    alert.waiting_for.remove(name)
                    alert.sent_to.append(name)
                    alert.delivery_error = alert.delivery_error if alert.waiting_for else None
                write_alerts(lake.store, alerts)
    return alerts


def send_test(config: Config) -> dict[str, PipelineError | None]:
    """Sends a message that says it is a test to each destination. Returns each one's failure, if any."""
    if not config.alerts:
        raise InputError("No destination is configured. Add one, such as `alerts: {team: {type: slack, url: ...}}`.")
    now = datetime.now(UTC)
    alert = Alert(
        monitor="test",
        alert_id=fingerprint("test", now),
        day=now.date(),
        last_day=now.date(),
        message="This is a test of eval-pipeline's alerts. Nothing is wrong.",
        raised_at=now,
    )
    failures: dict[str, PipelineError | None] = dict.fromkeys(config.alerts)
    for name in config.alerts:
        try:
            sender(config, name)(alert, {})
        except PipelineError as error:
            failures[name] = error
    return failures


def sender(config: Config, name: str) -> Send:
    """A function that sends an alert to a configured destination. Making it sends nothing."""
    with config.using("alerts", name):
        settings = config.revealed(config.alerts[name], "alerts", name)
        return _sns(config, settings) if isinstance(settings, SnsSettings) else _webhook(config, settings)


def _webhook(config: Config, settings: WebhookSettings) -> Send:
    from urllib3.util import parse_url

    from eval_pipeline.sources.http import Http, RefusedError, basic_auth
    from eval_pipeline.sources.settings import HttpSettings

    try:
        address = parse_url(settings.url)
    except ValueError:
        raise SettingError("'url' is not a valid address.", "url") from None
    headers = {name: value.strip() for name, value in settings.headers.items()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise SettingError("a header's value should be one line of ASCII text.", "headers")
    if address.auth:
        user, _, password = address.auth.partition(":")
        headers |= basic_auth(unquote(user), unquote(password))("POST", "", None)
    origin = f"{address.scheme}://{address.netloc}"
    server = HttpSettings(type=settings.type, url=origin, verify=settings.verify, timeout=settings.timeout)
    http = Http("", server, config.folder, lambda *_: headers, "`url`", Patience("The webhook", 0))
    http.name = "The webhook"  # its address is a secret
    secrets = [address.host or "", *re.findall(r"[\w.~%+-]{6,}", " ".join([address.request_uri, *headers.values()]))]

    def send(alert: Alert, why: Mapping[str, str | None]) -> None:
        body = (messages.as_slack if settings.type == "slack" else messages.as_json)(alert, why)
        try:
            http.retrying(lambda: http.send("POST", address.request_uri, body=body, idempotency_key=alert.alert_id))
        except RefusedError as error:  # what the server says, and where it redirects to, may repeat the address
            raise InputError(f"The webhook answered {error.status}: check `url` and `headers`.") from None
        except PipelineError as error:
            message = str(error)
            for secret in secrets:
                message = message.replace(secret, "***")
            raise type(error)(message) from None

    return send


def _sns(config: Config, settings: SnsSettings) -> Send:
    from eval_pipeline.aws import explained, region_of

    client = config.aws_client("sns", region_of(settings.topic))

    def send(alert: Alert, why: Mapping[str, str | None]) -> None:
        # Programs get JSON, and people get text.
        forms = {"default": msgspec.json.encode(messages.as_json(alert, why)).decode(), "sms": messages.title(alert)}
        ordering = {"MessageGroupId": "alerts", "MessageDeduplicationId": alert.alert_id}
        with explained(f"the topic {settings.topic}"):
            client.publish(
                TopicArn=settings.topic,
                Subject=" ".join(messages.title(alert).split())[:99],  # SNS takes one short line
                Message=msgspec.json.encode(forms | {"email": messages.as_text(alert, why)}).decode(),
                MessageStructure="json",
                MessageAttributes={"monitor": {"DataType": "String", "StringValue": alert.monitor}},
                **(ordering if settings.topic.endswith(".fifo") else {}),
            )

    return send
