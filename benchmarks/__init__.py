"""Benchmarks. Run them with `make benchmark`, on an idle machine."""
