"""Runs an evaluator of strands-agents-evals as one of ours."""
