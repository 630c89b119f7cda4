"""The golden, instruction-level and cycle models, and the runtime that joins steps."""
