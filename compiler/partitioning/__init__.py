"""Shares a graph among backends: matches their patterns, forms regions, and tells who has what."""
