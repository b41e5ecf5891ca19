"""Evaluators: a Session in, scores out."""
