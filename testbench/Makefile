# Runs one bench the usual cocotb way, on Icarus:
#   make -C testbench COCOTB_TOPLEVEL=systolab_cell [DIM=8x4] [RTL=DIR] [WAVES=1]
# The top level is a unit, systolab_bench (streams, faults, networks) or systolab_top (AXI).
# `systolab regress` runs them all.

HERE := $(CURDIR)
VENV := $(abspath ../.venv/bin)
RTL  ?= $(abspath ../rtl)
SIM  ?= icarus

COCOTB_TOPLEVEL ?= systolab_bench
override COCOTB_TOPLEVEL := systolab_$(patsubst systolab_%,%,$(COCOTB_TOPLEVEL))
override PYTHON_BIN := $(firstword $(PYTHON) $(wildcard $(VENV)/python) python3)

ifneq ($(SIM),icarus)
$(error SIM must be icarus here, not "$(SIM)"; `systolab regress --on verilator` uses Verilator)
endif
ifneq ($(wildcard $(VENV)/iverilog),)
ICARUS_BIN_DIR ?= $(VENV)
endif

WORDS := $(shell $(PYTHON_BIN) -P -m systolab.testbench.suites "$(COCOTB_TOPLEVEL)" "$(DIM)" "$(RTL)")
ifeq ($(WORDS),)
$(error there is no bench to run)
endif

COCOTB_TEST_MODULES     ?= $(word 1,$(WORDS))
COCOTB_TEST_FILTER      ?= $(word 2,$(WORDS))
export SYSTOLAB_SETTING := $(word 3,$(WORDS))
COMPILE_ARGS            += $(filter -P%,$(WORDS))

VERILOG_SOURCES      := $(wildcard $(RTL)/*.v) $(HERE)/verilog/systolab_bench.v $(HERE)/verilog/systolab_memory.v
VERILOG_INCLUDE_DIRS := $(RTL)
SIM_BUILD            ?= $(abspath ../build/testbench/$(COCOTB_TOPLEVEL)$(DIM:%=-%))
COCOTB_RESULTS_FILE  ?= $(SIM_BUILD)/results.xml
SIM_CMD_PREFIX       := env -C $(SIM_BUILD)

# Compiling takes a moment, and make cannot see a change of parameters or of RTL.
CUSTOM_COMPILE_DEPS := always

include $(shell $(PYTHON_BIN) -m cocotb_tools.config --makefiles)/Makefile.sim

.PHONY: always
