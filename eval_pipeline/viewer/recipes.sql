-- # The latest day's scores
select day, evaluator, source, agent_version, mean, ci_low, ci_high, pass_rate, coverage
from daily_scores
where day = (select max(day) from daily_scores)
order by mean, evaluator;

-- # Pass rate by agent version
select evaluator, agent_version, min(day) as first_day, sum(n_scored) as scored,
       sum(pass_rate * n_scored) / sum(n_scored) as pass_rate,
       sum(n_scored) / nullif(sum(n - n_not_applicable), 0) as coverage
from daily_scores
group by evaluator, agent_version
order by evaluator, first_day;

-- # The newest failures, with their reasons
select session_id, turn, evaluator, reason, input
from scores join sessions using (day, session_id)
where not passed and scores.run is null and day >= (select max(day) - 6 from daily_scores)
order by start_time desc, evaluator, turn
limit 100;

-- # Scores that are missing, and why
select evaluator, status, reason, count(*) as n, min(session_id) as session_id
from scores
where status in ('error', 'unknown', 'skipped')
group by evaluator, status, reason
order by n desc, evaluator
limit 100;

-- # Tools that go with failure
with outcomes as (
    select session_id, bool_or(not passed) as failed
    from scores where run is null and status = 'scored' group by session_id
)
select name as tool, count(*) as sessions, avg(failed::int) as failing,
       (select avg(failed::int) from outcomes) as failing_overall
from (select distinct session_id, name from tool_calls) join outcomes using (session_id)
group by tool
order by failing desc, tool;

-- # Errors and speed of each tool
select name as tool, count(*) as calls, count(error) / count(*) as error_rate, mode(error) as commonest_error,
       quantile_disc(tool_calls.duration_ms, 0.5) as p50_ms, quantile_disc(tool_calls.duration_ms, 0.99) as p99_ms
from tool_calls join sessions using (day, session_id)
where run is null
group by tool
order by error_rate desc, tool;

-- # Which tool fails most, by version
select agent_version, name as tool, count(*) as calls, count(error) as errors, errors / calls as error_rate
from tool_calls join sessions using (day, session_id)
where run is null
group by agent_version, tool
order by errors desc, tool, agent_version;

-- # The commonest sequences of tools
select tools, count(*) as sessions, min(session_id) as session_id
from (
    select session_id, string_agg(name, ' > ' order by seq) as tools
    from tool_calls join sessions using (day, session_id) where run is null group by session_id
)
group by tools
order by sessions desc, tools
limit 20;

-- # Calls repeated with the same arguments
select session_id, turn, name as tool, arguments, count(*) as times
from tool_calls
group by session_id, turn, tool, arguments
having times > 1 and arguments is not null
order by times desc, session_id
limit 100;

-- # Latency of turns by day
select day, count(turns.duration_ms) as turns,
       quantile_disc(turns.duration_ms, 0.5) as p50_ms, quantile_disc(turns.duration_ms, 0.99) as p99_ms
from turns join sessions using (day, session_id)
where run is null
group by day
order by day desc;

-- # The most expensive sessions
select session_id, agent_version, cost_usd, input_tokens, output_tokens, n_turns, n_tool_calls
from sessions
where run is null and cost_usd is not null
order by cost_usd desc, session_id
limit 20;

-- # What each judge costs
select evaluator, judge_model, count(*) as calls, sum(cost_usd) as cost_usd,
       count(*) - count(cost_usd) as unpriced, sum(cached_input_tokens) / sum(input_tokens) as cached_share
from verdicts
group by evaluator, judge_model
order by cost_usd desc, evaluator;

-- # Users who meet the most failures
select user_id, count(*) as sessions, count(*) filter (failed) as failing
from sessions join (select session_id, bool_or(not passed) as failed from scores group by session_id) using (session_id)
where run is null and user_id is not null
group by user_id
having failing > 0
order by failing desc, user_id
limit 20;

-- # Labels that contradict a verdict
select session_id, scores.turn, evaluator, scores.passed as judge, labels.passed as person, reason, comment
from labels join scores using (session_id)
where kind = 'annotation' and name = evaluator and labels.passed != scores.passed
  and labels.turn is not distinct from scores.turn and labels.seq is not distinct from scores.seq
order by evaluator, session_id;

-- # Flaky cases
select run, case_name, count(*) filter (passed) as n_passed, count(*) as n_trials,
       min(session_id) filter (not passed) as session_id
from trials
where status = 'scored'
group by run, case_name
having n_passed between 1 and n_trials - 1
order by run, case_name;

-- # Reliability of each run
select run, suite, agent_version, k, pass_at_k, pass_hat_k, pass_hat_k_low, pass_hat_k_high
from pass_k join runs using (run)
where k = trials_per_case
order by start_time desc, run;
