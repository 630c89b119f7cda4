"""Runs the suites: as a regression, or on mutants of the RTL."""
