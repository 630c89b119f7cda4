"""The loop passes that decide what is fused, how it is tiled, and where it lies."""
