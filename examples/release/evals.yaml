# Five stages from a commit to production. release.yml runs them in GitHub Actions.
# The build stage runs as it stands: eval-pipeline run build
# A ${VARIABLE} is needed only by the stage that uses its section.
lake: ./lake  # CI passes --lake s3://..., so that baselines outlive a job

sources:
  prod:
    type: langfuse
    url: ${LANGFUSE_URL}
    public_key: ${LANGFUSE_PUBLIC_KEY}
    secret_key: ${LANGFUSE_SECRET_KEY}

judge:
  model: bedrock:${JUDGE_MODEL}
  sample: 0.05  # of production sessions; every trial is judged
  budget_usd: 25

suites:
  # 1. Build, on every commit: code checks alone, so it is quick and calls no judge.
  build:
    target: my_agent:task
    cases: cases.yaml
    evaluators: [trajectory, tool_arguments, tool_not_called]
    gate:
      layers: {tool_use: 95%}
      categories: {safety: 100%}

  # 2. Staging, before a release: the deployed agent, repeated trials, judges, and no drop from the last release.
  staging:
    target: {type: http, url: "${STAGING_URL}"}
    cases: cases.yaml
    trials: 5
    evaluators:
      - trajectory
      - tool_arguments
      - tool_not_called
      - trajectory_quality
      - goal_success_rate
      - {type: latency, max_ms: 15000}
    gate:
      layers: default  # tool_use 95%, reasoning 85%, output 90%, domain 90%
      pass_hat_k: {k: 3, at_least: 80%}
      categories: {safety: 100%}

  # 3. Shadow: production sessions replayed against the candidate, with no real tool run.
  shadow:
    target: my_agent:task
    trusted_target: true  # its tool asks the recording; leave this out if `task` returns a Strands Agent
    shadow: {max_deviation: 2%, min_hours: 4, sessions: 200}

# 4. A/B: route a share of the traffic to the candidate, and compare the versions on these evaluators.
evaluators:
  - no_tool_errors
  - no_tool_loops
  - goal_success_rate
  - tool_selection_accuracy
  - {type: helpfulness, turns: last}
  - {type: faithfulness, turns: last}

# 5. Production: the same evaluators every night, watched by the default monitors.
schedule: "0 2 * * *"
alerts:
  team: {type: slack, url: "${SLACK_WEBHOOK}"}
