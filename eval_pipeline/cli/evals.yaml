# Paths are relative to this file. ${NAME} is read from the environment.
lake: ./lake
start: START        # the first day that `sweep` and `backfill` accept
lookback_days: 3         # how far back a sweep looks for late spans
# schedule: "0 2 * * *"  # sweeps every night (UTC) while `eval-pipeline ui` runs

sources:
  traces: {type: files, path: traces/}
  # prod: {type: opensearch, url: "${OPENSEARCH_URL}"}  # or langfuse, or cloudwatch

# prices:  # dollars per million tokens
#   MODEL: {input: 3.0, cached_input: 0.3, output: 15.0}

# judge:  # without one, no model is ever called
#   model: openai:MODEL
#   base_url: http://127.0.0.1:8080/v1

evaluators:  # `eval-pipeline evaluators` lists them all
  - no_tool_errors
  - no_tool_loops
  # - {type: latency, max_ms: 10000}
  # - {type: judge, name: resolved, question: "Did the user get what they asked for?"}
  # - my_checks:answer_is_brief

# suites:  # `eval-pipeline run release` tries your agent on cases, and gates it
#   release: {target: my_agent:task, cases: cases.csv, trials: 3, gate: {pass_hat_k: 90%}}
