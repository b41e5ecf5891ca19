"""The one definition of a mean, its coverage and its interval."""

from collections.abc import Sequence

Z = 1.959963984540054  # the normal quantile for 95%
# An evaluator with a greater share of errors than this has not been run in full.
MAX_ERROR_SHARE = 0.05
MIN_COVERAGE = 0.95
# Sums of floats land a hair either side of a bar that they meet exactly.
TOLERANCE = 1e-9


def wilson(mean: str, size: str, side: str) -> str:
    """An expression for one end of Wilson's interval. `side` is - or +."""
    k = f"({Z * Z} / {size})"
    return f"({mean} + {k} / 2 {side} sqrt({k} * {mean} * (1 - {mean}) + {k} * {k} / 4)) / (1 + {k})"


_WITH_INTERVAL = f"""
select *, if(mean = 0, 0, {wilson("mean", "n_effective", "-")}) as ci_low,
       if(mean = 1, 1, {wilson("mean", "n_effective", "+")}) as ci_high
from totals"""


def summarise(rows: str, groups: Sequence[str]) -> str:
    """A query that summarises score rows (a table, with any `where`) by some of their columns.

    The interval is Wilson's, for the mean. The turns of one conversation rise and fall together, so its sample size is
    the effective number of sessions (Kish's), not of rows. It errs on the wide side for graded scores.
    """
    by = ", ".join(groups)
    return f"""
    with per_session as (
        select {by}, count(*) as n, count(score) as scored,
               count(*) filter (status = 'not_applicable') as not_applicable,
               count(*) filter (status = 'error') as errors,
               -- Decimals add up to the same total in any order.
               sum(score::decimal(18, 15)) as total, count(*) filter (passed) as passes
        from {rows} group by {by}, session_id
    ), totals as (
        select {by}, sum(n)::bigint as n, sum(scored)::bigint as n_scored,
               sum(not_applicable)::bigint as n_not_applicable, sum(errors)::bigint as n_errors,
               n_scored / nullif(sum(n - not_applicable), 0) as coverage,
               sum(total)::double / nullif(n_scored, 0) as mean, sum(passes) / nullif(n_scored, 0) as pass_rate,
               count(*) filter (scored > 0) as n_sessions,
               n_scored * n_scored / nullif(sum(scored * scored), 0) as n_effective,
               -- Of the sessions' means, weighted by their rows. Rounded, so that the order of the sum does not show.
               round(abs(fsum(pow(total::double, 2) / nullif(scored, 0)) / n_scored - mean ** 2), 10) as variance
        from per_session group by {by}
    ) {_WITH_INTERVAL} order by {by}
    """


def pool(rows: str, groups: Sequence[str]) -> str:
    """A query that joins rows of `daily_scores` into what `summarise` gives for all their scores, but `variance`."""
    by = ", ".join(groups)
    return f"""
    with totals as (
        select {by}, sum(n)::bigint as n, sum(n_scored)::bigint as n_scored,
               sum(n_not_applicable)::bigint as n_not_applicable, sum(n_errors)::bigint as n_errors,
               sum(n_scored) / nullif(sum(n - n_not_applicable), 0) as coverage,
               fsum(mean * n_scored) / sum(n_scored) as mean, fsum(pass_rate * n_scored) / sum(n_scored) as pass_rate,
               sum(n_sessions)::bigint as n_sessions,
               sum(n_scored) ** 2 / fsum(n_scored ** 2 / n_effective) as n_effective
        from {rows} group by {by}
    ) {_WITH_INTERVAL} order by {by}
    """
