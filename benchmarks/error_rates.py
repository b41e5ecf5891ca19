"""Simulates how often the intervals cover the truth, and how often an unchanged agent is called a regression.

python -m benchmarks.error_rates [--runs 300]
"""

import argparse
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from benchmarks.measure import at_most, table
from eval_pipeline.analysis.agreement import FAIL, PASS, Pair, correct
from eval_pipeline.analysis.compare import paired_changes
from eval_pipeline.analysis.estimates import estimates
from eval_pipeline.lake.summary import Z

RATES = (0.02, 0.1, 0.5, 0.9, 0.98)


def case_rates(random: np.random.Generator, rate: float, likeness: float, shape: Any) -> Any:
    """Cases of unequal difficulty, with this mean. The greater the likeness, the closer they lie together."""
    return random.beta(rate * likeness, (1 - rate) * likeness, shape)


def coverage(random: np.random.Generator, runs: int, n: int, trials: int, rate: float, likeness: float = 1) -> float:
    samples = random.binomial(trials, case_rates(random, rate, likeness, (runs, n))) / trials
    return float(np.mean([(each.low or 0) <= rate <= (each.high or 0) for each in estimates(list(samples))]))


def unchanged(random: np.random.Generator, runs: int, n: int, trials: int, rate: float, measures: int) -> list[float]:
    """The share of false regressions, and the coverage of the paired interval."""
    found = []
    for _ in range(runs):
        rates = case_rates(random, rate, 8, (measures, n))
        before, after = (random.binomial(trials, rates) / trials for _ in range(2))
        changes = paired_changes({str(at): (before[at], after[at]) for at in range(measures)})
        found.append(
            [any(each.change == "regression" for each in changes), changes[0].ci_low <= 0 <= changes[0].ci_high]
        )
    return list(np.mean(found, axis=0))


def corrected(random: np.random.Generator, runs: int, n_labels: int, rate: float, size: int = 3000) -> list[float]:
    """The coverage of the corrected interval and of a lenient judge's own, and the width of the corrected one."""
    found = []
    for _ in range(runs):
        human = random.random(size) < rate
        judge = random.random(size) < np.where(human, 0.99, 0.45)
        pairs = [Pair(PASS if human[at] else FAIL, PASS if judge[at] else FAIL, at) for at in range(n_labels)]
        if each := correct(pairs, size, int(judge.sum()), size):
            raw = abs(judge.mean() - rate) <= Z * judge.std() / size**0.5
            found.append([each.ci_low <= rate <= each.ci_high, raw, each.ci_high - each.ci_low])
    return list(np.mean(found, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=300)
    runs, random = parser.parse_args().runs, np.random.default_rng(0)
    sizes = list(product(((5, 5), (20, 1), (20, 5), (100, 1), (100, 5), (500, 5)), RATES))
    covered = [coverage(random, runs, *size, rate) for size, rate in sizes]
    false, differences = zip(*(unchanged(random, runs, *size, rate, 3) for size, rate in sizes), strict=True)
    ours, raw, _ = zip(*(corrected(random, runs, n, rate) for n, rate in product((30, 100, 400), RATES)), strict=True)

    def row(title: str, shares: Sequence[float], goal: str = "") -> tuple[str, ...]:
        return title, *(f"{each(shares):.1%}" for each in (min, np.mean, max)), goal

    rows = [
        row("An unchanged agent is called a regression", false, at_most(max(false), 0.05, "{:.0%}")),
        row("A pass rate's 95% interval covers the truth", covered),
        row("A difference's does", differences),
        row("A judge's corrected rate's does", ours),
        row("Its uncorrected rate's does", raw),
    ]
    table((f"{runs:,} simulations of each size and rate", "Least", "Mean", "Greatest", "Goal"), rows)


if __name__ == "__main__":
    main()
