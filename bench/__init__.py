"""Benchmarks. Each figure is a ratio within one run, or a count."""
