"""Which drops to explain: the one that is named, or else those of the open alerts."""

from eval_pipeline.diagnosis.scope import scope_for
from eval_pipeline.diagnosis.slices import Explanation, explain_drop
from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.monitors.alert import Alert, read_alerts
from eval_pipeline.times import Day


def explain_drops(
    lake: Lake, evaluator: str | None = None, first: Day = None, last: Day = None, source: str | None = None
) -> list[Explanation]:
    """With no days, an evaluator's are those of its latest alert, or else the latest day."""
    if evaluator is None:
        if first or last or source:
            raise InputError("Name the evaluator whose drop is to be explained.")
        alerts = [each for each in read_alerts(lake.store) if each.status == "open" and each.evaluator]
        return [_of_alert(lake, each, str(each.evaluator)) for each in alerts]
    if not first and not last:
        for alert in reversed(read_alerts(lake.store)):
            if evaluator in alert.evaluators and source in (None, alert.source):
                return [_of_alert(lake, alert, evaluator)]
    days = scope_for(lake, first, last, None, 1).days
    return [explain_drop(lake, evaluator, days[0], days[-1], source)]


def _of_alert(lake: Lake, alert: Alert, evaluator: str) -> Explanation:
    return explain_drop(lake, evaluator, alert.day, alert.last_day, alert.source)
