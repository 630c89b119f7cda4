"""Shares a graph among backends: matches patterns, forms regions, and tells who has what."""
