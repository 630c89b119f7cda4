"""The micro-kernels: which blocks the accelerator can run, and as what."""
