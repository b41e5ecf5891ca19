"""Means, differences and tests, on plain numbers. A value lies in 0 to 1 and stands for one case or one session."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eval_pipeline.lake.intervals import mean_over_cases, pass_k_by_case
from eval_pipeline.lake.query import cursor
from eval_pipeline.lake.summary import Z

ALPHA = 0.05
POWER = 0.8
Floats = NDArray[np.float64]
Values = Sequence[float] | Floats

_EXACT_UP_TO = 200  # changed cases; beyond that the normal curve is as good
_ENUMERATE_UP_TO = 16  # changed cases
_GRID = 840  # holds the pass rates of up to 8 trials exactly


class Estimate(NamedTuple):
    """A mean with its 95% interval. All but `n` are None when there is nothing to take the mean of."""

    n: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None


class Difference(NamedTuple):
    """After minus before, with its 95% interval and the two-sided p-value of no change."""

    mean: float
    low: float
    high: float
    p: float


def columns_of(query: str, **tables: pa.Table) -> dict[str, Any]:
    """The result of a small query over Arrow tables, as arrays by column."""
    with cursor() as connection:
        for name, rows in tables.items():
            connection.register(name, rows)
        return connection.execute(query).fetchnumpy()


def estimate(values: Values, families: NDArray[np.int64] | None = None) -> Estimate:
    return estimates([values], None if families is None else [families])[0]


def estimates(samples: Sequence[Values], families: Sequence[NDArray[np.int64]] | None = None) -> list[Estimate]:
    """The mean of each sample, whose values of one family go together. One call for many is much quicker."""
    families = families or [np.arange(len(each)) for each in samples]
    rows = pa.table(
        {
            "sample": np.repeat(np.arange(len(samples)), [len(each) for each in samples]).astype(np.int64),
            "value": np.concatenate([np.zeros(0), *samples]),
            "family": np.concatenate([np.zeros(0, np.int64), *families]),
        }
    )
    with cursor() as connection:
        query = mean_over_cases("samples", "value", ["sample"], "family")
        found = connection.register("samples", rows).execute(query).fetchall()
    by_sample = {sample: Estimate(*numbers) for sample, *numbers in found}
    return [by_sample.get(sample, Estimate(0)) for sample in range(len(samples))]


def pass_hat_k(n_trials: Floats, n_passed: Floats, k: int) -> Floats:
    """pass^k of each case that has at least k trials."""
    counts = pa.table(
        {"position": np.arange(len(n_trials)), "n_trials": n_trials.astype(int), "n_passed": n_passed.astype(int)}
    )
    query = f"select pass_hat_k from ({pass_k_by_case('counts', ['position'])}) where k = {k:d} order by position"
    return np.asarray(columns_of(query, counts=counts)["pass_hat_k"], float)


def paired(before: Values, after: Values) -> Difference:
    """The change over cases that both runs have. With one trial a case, `p` is that of the exact McNemar test."""
    changes = (np.asarray(after, np.float64) - np.asarray(before, np.float64)).round(12)
    n, mean = len(changes), float(changes.mean())
    # As if part of a case had broken and part of one been fixed, so that seeing no change is not proof of none.
    extra = 0.7
    centre = changes.sum() / (n + 2 * extra)
    variance = ((changes**2).sum() + 2 * extra) / (n + 2 * extra) - centre**2
    margin = t_quantile(n + 1) * math.sqrt(variance / (n + 2 * extra))
    low, high = max(min(centre - margin, mean), -1), min(max(centre + margin, mean), 1)
    return Difference(round(mean, 12), float(low), float(high), sign_flip_p(changes))


def sign_flip_p(changes: Floats) -> float:
    """The chance of a total change this large, if each case were as likely to have changed the other way."""
    from scipy.special import bdtr, ndtr

    changes = changes[changes != 0]
    if not len(changes):
        return 1.0
    sizes = np.maximum(np.rint(np.abs(changes) / np.abs(changes).max() * _GRID), 1).astype(np.int64)
    sizes //= np.gcd.reduce(sizes)
    lesser = int(min(sizes[changes < 0].sum(), sizes[changes > 0].sum()))
    if sizes.max() == 1:
        tail = bdtr(lesser, len(sizes), 0.5)
    elif len(sizes) > _EXACT_UP_TO:
        tail = ndtr((2 * lesser + 1 - sizes.sum()) / math.sqrt((sizes**2).sum()))
    else:
        chances = np.zeros(lesser + 1)  # of each total, up to the one that was seen
        chances[0] = 1
        for size in sizes:
            chances[size:] += chances[:-size].copy()
            chances /= 2
        tail = chances.sum()
    return min(1.0, 2 * float(tail))


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding among them stays at the level of one test."""
    adjusted, highest = list(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[at] = highest = min(1.0, max(highest, p_values[at] * (len(p_values) - rank)))
    return adjusted


def adjusted_together(changes: Floats, p_values: Sequence[float]) -> list[float]:
    """Like `holm`, for measures (columns) of the same cases (rows).

    Evaluators mostly break together, and in a small suite Holm's correction would hide a plain regression. With few
    changed cases, every way of flipping them is tried instead, which allows for that (Westfall and Young).
    """
    changes = changes[changes.any(axis=1)]
    if not 0 < len(changes) <= _ENUMERATE_UP_TO:
        return holm(p_values)
    signs = 1 - 2 * (np.arange(2 ** (len(changes) - 1))[:, None] >> np.arange(len(changes)) & 1)  # the first is as seen
    sizes = np.abs(signs @ changes) / np.sqrt((changes**2).sum(axis=0))
    order = np.argsort(-sizes[0])
    largest_of_the_rest = np.maximum.accumulate(sizes[:, order[::-1]], axis=1)[:, ::-1]
    adjusted = np.maximum.accumulate((largest_of_the_rest >= sizes[0, order] - 1e-6).mean(axis=0))
    return [max(float(each), p) for each, p in zip(adjusted[np.argsort(order)], p_values, strict=True)]


def detectable_drop(changes: Floats, n_tests: int) -> float | None:
    """The least drop that `paired` finds 4 times in 5, if whole cases break. None if it can find none at all."""
    from scipy.special import ndtri

    n, variance = len(changes), float(changes.var())
    z2 = float(ndtri(1 - ALPHA / 2 / n_tests) + ndtri(POWER)) ** 2
    # A drop of d adds about d to the variance, so this solves d = z * sqrt((variance + d) / n).
    drop = (z2 / n + math.sqrt((z2 / n) ** 2 + 4 * z2 * variance / n)) / 2
    return None if 2 * 0.5**n * n_tests >= ALPHA else min(drop, 1.0)


def unpaired(before: Floats, after: Floats, clusters: tuple[NDArray[np.int64], NDArray[np.int64]]) -> Difference:
    """The difference of two independent samples. Values with the same number in `clusters` may go together."""
    from scipy.special import ndtr

    (first, first_variance), (second, second_variance) = map(_padded_mean, (before, after), clusters)
    mean, centre = float(after.mean() - before.mean()), second - first
    error = math.sqrt(first_variance + second_variance)
    low, high = max(min(centre - Z * error, mean), -1), min(max(centre + Z * error, mean), 1)
    # With unequal samples the padding alone moves the centre, which is no evidence of a change.
    p = 2 * float(ndtr(-min(abs(centre), abs(mean)) / error)) if centre * mean > 0 else 1.0
    return Difference(round(mean, 12), low, high, p)


def _padded_mean(values: Floats, clusters: NDArray[np.int64]) -> tuple[float, float]:
    """The mean and its variance, after adding one 0 and one 1 (Agresti and Caffo)."""
    n = len(values) + 2
    mean = (values.sum() + 1) / n
    residuals = values - mean
    totals = np.bincount(clusters, residuals)
    n_clusters = len(np.unique(clusters))
    # The greater of the two, since one id that most sessions share ("anonymous") would hide their spread.
    squares = max((residuals**2).sum(), (totals**2).sum() * (n_clusters + 1) / max(n_clusters - 1, 1))
    return float(mean), float(squares + mean**2 + (1 - mean) ** 2) / n**2


def t_quantile(degrees: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - ALPHA / 2))
