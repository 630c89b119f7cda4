"""Design sweeps: many targets through the cycle model, and the best of them on the RTL."""
