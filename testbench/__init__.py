"""Benches, simulator runners, regression suites and failure diagnosis."""
