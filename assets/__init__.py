"""Dagster assets, checks, jobs and schedules. They wire the stages together and hold no logic of their own."""
