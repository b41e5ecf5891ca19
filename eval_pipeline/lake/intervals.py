"""The interval for a mean over cases, and pass@k and pass^k. They are SQL, so that `sql` and Python share them."""

from collections.abc import Sequence

from eval_pipeline.lake.summary import wilson

# A few cases that happen to agree are weak evidence that all cases do, and near 0 or 1 the evidence is in the few that
# differ. So their spread is pooled with this many cases of the greatest spread that the mean allows.
_PRIOR_CASES = 2


def mean_over_cases(rows: str, value: str, groups: Sequence[str], family: str) -> str:
    """A query for `n_cases`, `mean`, `low` and `high`, from rows that each give one case a value in 0 to 1.

    Cases of one `family` go together, so the evidence is in the families' means. The interval is Wilson's. Its sample
    size is the effective number of families (Kish's) when each always passes or always fails, and grows as far as their
    means lie closer together than that.
    """
    by = ", ".join(groups)
    # In steps, as DuckDB writes out an alias wherever it is used, and planning that takes longer than the query.
    return f"""
    with families as (select {by}, count(*) as members, fsum({value}) as total from {rows} group by {by}, {family}),
    sums as (
        select {by}, sum(members)::bigint as n_cases, round(fsum(total) / n_cases, 12) as mean,
               pow(n_cases, 2) / sum(members * members) as n_families, fsum(total * total / members) as squares
        from families group by {by}),
    spreads as (
        select *, 4 * mean * (1 - mean) * n_families as evidence, abs(squares / n_cases - mean * mean) as variance,
               coalesce(variance * n_families / nullif((n_families - 1) * mean * (1 - mean), 0), 1) as spread
        from sums),
    sizes as (
        select {by}, n_cases, mean, 1 - mean as rest,
               n_families / least(1, (evidence * spread + {_PRIOR_CASES}) / (evidence + {_PRIOR_CASES})) as size
        from spreads)
    select {by}, n_cases, mean, {_lower("mean")} as low, 1 - {_lower("rest")} as high from sizes"""


def _lower(p: str) -> str:
    events, bound = f"({p} * size)", wilson(p, "size", "-")
    # After very few events Wilson's bound is too near the mean; Poisson's (by the cube-root approximation) is not.
    poisson = f"{p} * pow(greatest(0, 1 - 1 / (9 * {events}) - 1.645 / (3 * sqrt({events}))), 3)"
    return f"(case when {p} <= 0 then 0 when {events} < 3.5 then least({bound}, {poisson}) else {bound} end)"


def pass_k_by_case(counts: str, groups: Sequence[str]) -> str:
    """A query for the unbiased estimates, from rows with `n_trials` and `n_passed`. k goes up to `n_trials`.

    pass^k is C(passed, k) / C(trials, k), the chance that k trials drawn from these all pass, as a running product.
    """
    by = ", ".join(groups)
    return f"""
    select {by}, k, n_trials, n_passed,
           1 - product(greatest(n_trials - n_passed - k + 1, 0) / (n_trials - k + 1)) over draws as pass_at_k,
           product(greatest(n_passed - k + 1, 0) / (n_trials - k + 1)) over draws as pass_hat_k
    from (select *, unnest(range(1, n_trials + 1)) as k from {counts})
    window draws as (partition by {by} order by k)"""
