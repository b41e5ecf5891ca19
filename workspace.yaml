# For `dagster dev -w workspace.yaml`. The configuration is $EVAL_PIPELINE_CONFIG, or else ./evals.yaml.
load_from:
  - python_module:
      module_name: eval_pipeline.definitions
      attribute: defs
      location_name: eval_pipeline
