"""The accelerator in Verilog-2005, and the Python that lists and reads it."""
