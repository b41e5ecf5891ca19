"""pass@k and pass^k. They are views, so they can never fall behind `trials`."""

from eval_pipeline.lake.intervals import mean_over_cases, pass_k_by_case
from eval_pipeline.lake.views import View

_COUNTS = """(
    select run, case_name, count(*) as n_trials, count(*) filter (passed) as n_passed
    from trials where status = 'scored' group by run, case_name)"""
_WITH_FAMILY = """(
    select run, k, pass_at_k, pass_hat_k, coalesce(kin[1], kin[2], case_name) as family
    from case_pass_k left join (
        select run, case_name, json_extract_string(definition, ['$.redteam.goal.name', '$.baseline_case']) as kin
        from cases) using (run, case_name))"""
_BY_K = ("run", "k")

PASS_K_VIEWS = (
    View(
        "case_pass_k",
        pass_k_by_case(_COUNTS, ["run", "case_name"]),
        "One row for each case of a run and each k, over its scored trials.",
    ),
    View(
        "pass_k",
        f"""
        with related as not materialized {_WITH_FAMILY}
        select run, k, any_k.n_cases,
               any_k.mean as pass_at_k, any_k.low as pass_at_k_low, any_k.high as pass_at_k_high,
               all_k.mean as pass_hat_k, all_k.low as pass_hat_k_low, all_k.high as pass_hat_k_high
        from ({mean_over_cases("related", "pass_at_k", _BY_K, "family")}) as any_k
        join ({mean_over_cases("related", "pass_hat_k", _BY_K, "family")}) as all_k using (run, k)
        order by run, k""",
        "One row for each run and k, over the cases that have at least k scored trials, with 95% intervals.",
    ),
)
