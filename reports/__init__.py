"""Plots, reports, sweeps, area and energy."""
