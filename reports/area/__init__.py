"""Area from Yosys, FPGA resources, and the model of area that sweeps use."""
