"""The backend for the systolic accelerator, and its instruction set."""
