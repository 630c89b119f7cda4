"""The graph IR: typed tensors and TOSA's operators."""
