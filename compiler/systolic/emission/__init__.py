"""From tiled blocks to an ordered, encoded stream of instructions."""
