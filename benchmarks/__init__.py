"""What `make bench` measures: cycles, speed and scaling, beside other tools."""
