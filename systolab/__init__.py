"""Systolab: a compiler, cycle model and RTL for a systolic int8 accelerator."""
