"""The loop IR: blocks of affine reads and writes, and the loops around them."""
