"""C from the loop IR: its source, generic micro-kernels, and building and running it."""
