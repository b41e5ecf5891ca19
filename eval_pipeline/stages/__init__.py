"""The pipeline's stages as plain functions: fetch, sessions, scores, daily. Each does only what is stale."""
