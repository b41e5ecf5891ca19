"""How often the default monitors alert on an agent that is well, and how soon on one that is not. Seeded.

python -m benchmarks.monitor_simulation [--years 2] [--runs 20]

Sessions are drawn at random and summarised as the lake would; the monitors are the product's own.
"""

import argparse
from collections import defaultdict
from datetime import date, timedelta

import numpy as np

from benchmarks.measure import table
from eval_pipeline.config import Config
from eval_pipeline.monitors.evidence import Drop, Level, Sample, Strictness, trailing, weigh
from eval_pipeline.monitors.history import History
from eval_pipeline.monitors.spells import find_spells
from eval_pipeline.monitors.watch import read_monitors

START, WARM_UP = date(2020, 1, 1), 21
# An agent that just meets every default target. The scores of a session's turns are correlated.
WELL = {
    "goal_success_rate": 0.95,
    "tool_selection_accuracy": 0.95,
    "faithfulness": 0.98,
    "helpfulness": 0.83,
    **{f"check_{rate}": rate for rate in (0.5, 0.7, 0.8, 0.9, 0.97, 0.99)},
    "latency": 2000,
    "cost": 0.01,
}
EVALUATORS = list(WELL)[:-2]
FAULTS = {
    "task completion 95% to 85%": {"goal_success_rate": 0.85},
    "task completion 95% to 70%": {"goal_success_rate": 0.70},
    "helpfulness 0.83 to 0.70": {"helpfulness": 0.70},
    "hallucination 2% to 10%": {"faithfulness": 0.90},
    "latency times 3": {"latency": 6000},
    "cost times 3": {"cost": 0.03},
}


class Simulated(History):
    """`agents` has a list for each day, of each version's name, mean number of sessions and true values."""

    def __init__(self, rng, agents, swing=0.0, first=0):
        days = [START + timedelta(days=number) for number in range(len(agents))]
        super().__init__(None, days[first:], ["app"], [], date.max, 1)
        self.traffic, self.scores, self._turns = defaultdict(dict), defaultdict(dict), {}
        self.fetches, self._evaluated = {}, set(days)
        for day, versions in zip(days, agents, strict=True):
            for version, volume, truth in versions:
                if n := rng.poisson(volume):
                    self._add(rng, day, ("app", version), rng.geometric(0.4, n), truth, swing)

    def _add(self, rng, day, group, turns, truth, swing):
        n, costs = len(turns), truth["cost"] * turns / 2.5 * rng.lognormal(-0.18, 0.6, len(turns))
        self.traffic[day][group] = dict.fromkeys(("n_sessions", "n_mapped", "n_priced"), n) | {
            "n_turns": float(turns.sum()),
            "lumps": float(turns @ turns),
            "cost": float(costs.mean()),
            "cost_variance": float(costs.var()),
        }
        # Log-normal, with the 99th percentile at five times the median.
        noise = np.repeat(rng.normal(size=n), turns) + rng.normal(size=turns.sum())
        self._turns[day, group] = truth["latency"] * np.exp(noise * 0.692 / 2**0.5)
        for name in EVALUATORS:
            rate = 1 / (1 + (1 / truth[name] - 1) * np.exp(swing * rng.normal()))
            rows = np.ones(n, int) if name == "goal_success_rate" else turns
            steps = 6 if name == "helpfulness" else 1
            means = rng.binomial(rows * steps, rng.beta(2 * rate, 2 * (1 - rate), n)) / (rows * steps)
            mean = float(np.average(means, weights=rows))
            self.scores[name][day, group] = {
                "evaluator_version": "1",
                "coverage": 1.0,
                "n_sessions": n,
                "n_scored": int(rows.sum()),
                "n_effective": float(rows.sum() ** 2 / (rows @ rows)),
                "mean": mean,
                "pass_rate": mean,
                "variance": float(np.average((means - mean) ** 2, weights=rows)),
            }

    def latencies(self, monitors):
        return {
            key: {"n_timed": len(times)}
            | {
                name: (
                    float(np.percentile(times, each.percentile, method="inverted_cdf")),
                    *(int((times <= limit).sum()) for limit in (each.alert_ms, each.target_ms)),
                )
                for name, each in monitors.items()
            }
            for key, times in self._turns.items()
        }

    def durations(self, under):
        return self._turns

    def spells(self):
        return find_spells(read_monitors(self, Config().monitors, EVALUATORS), self.days[-1], date.max)


def false_alarms(rng, volume, days, swing=0.0):
    """Spells on a well agent. A new version comes every ten days, and starts with a fifth of the traffic."""
    agents = [
        [(str(day // 10), volume * 0.8, WELL), (str(day // 10 + 1), volume * 0.2, WELL)]
        if day % 10 >= 7
        else [(str(day // 10), volume, WELL)]
        for day in range(days)
    ]
    return len(Simulated(rng, agents, swing).spells())


def pooled_false_alarms(rng, volume, days):
    """The same with new versions every day, of ten sessions each, which are too few to be read alone."""
    agents = [[(f"{day}.{number}", 10, WELL) for number in range(volume // 10)] for day in range(days)]
    return len(Simulated(rng, agents).spells())


def days_to_alert(rng, volume, fault, lasting=7):
    """The day of a bad release on which the first alert comes, from 1, or None; and the most spells of one monitor."""
    agents = [[("1", volume, WELL)]] * WARM_UP + [[("2", volume, WELL | fault)]] * lasting
    spells = Simulated(rng, agents, first=WARM_UP).spells()
    keys = [(each.first.monitor, each.first.evaluator) for each in spells]
    return ((spells[0].days[0] - START).days - WARM_UP + 1, max(map(keys.count, keys))) if spells else (None, 0)


def live_false_alarms(rng, volume, days, looks=288):
    """Days on which any look at the unfinished day alerts, for ten pass-or-fail evaluators that are well."""
    strictness, alarmed = Strictness.of(17, finished=False), set()
    for name in EVALUATORS:
        series, level = {}, Level(WELL[name] - 0.05, WELL[name])
        drop = trailing(series, series, lambda earlier: Drop(earlier, 0.05), 20)
        for day in range(days):
            passes = np.cumsum(rng.random(volume) < WELL[name])
            for n in np.unique(np.linspace(1, volume, looks).astype(int)).tolist():
                mean = float(passes[n - 1] / n)
                if mean < WELL[name] - 0.025 or n == volume:  # a look well above every level cannot alert
                    series[day] = Sample.of(n, n, n, mean)
                    for standards in (drop, lambda first, level=level: [level]):
                        if weigh(series, day, standards, 20, strictness).status == "alert":
                            alarmed.add(day)
    return len(alarmed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=2, help="simulated for each false-alarm rate")
    parser.add_argument("--runs", type=int, default=20, help="bad releases for each power")
    options, rng, volumes = parser.parse_args(), np.random.default_rng(0), (10, 40, 400)

    def yearly(name, count, *more, up_to=400):
        totals = (sum(count(rng, each, 365, *more) for _ in range(options.years)) for each in volumes if each <= up_to)
        return name, *[*totals, ""][:3]

    def caught(volume, fault):
        days = [days_to_alert(rng, volume, fault)[0] for _ in range(options.runs)]
        return f"{days.count(1) / len(days):.0%}, {1 - days.count(None) / len(days):.0%}"

    columns = [f"{volume} sessions a day" for volume in volumes]
    rows = [
        yearly("A release every ten days", false_alarms),
        yearly("If each day's odds swing by 15%", false_alarms, 0.15),
        yearly("Small versions, pooled", pooled_false_alarms, up_to=40),
        yearly("288 looks a day", live_false_alarms),
    ]
    table((f"False alarms in {options.years * 365:,} days", *columns), rows)
    rows = [(name.capitalize(), *(caught(volume, fault) for volume in volumes)) for name, fault in FAULTS.items()]
    table((f"Of {options.runs} bad releases, caught in a day, and in a week", *columns), rows)


if __name__ == "__main__":
    main()
