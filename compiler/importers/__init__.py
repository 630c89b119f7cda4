"""Readers that turn a MODEL into a graph."""
