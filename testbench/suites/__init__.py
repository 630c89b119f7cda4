"""The cocotb suites. `catalogue.py` says which module runs on which top level."""
