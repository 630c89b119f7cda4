`include "systolab.vh"

// A run from its start to its interrupt. Cycle 0 is the first in which `busy_o` is high; `done_o`
// rises two cycles after the last instruction's end. The first fault clears the units at once, and
// `done_o` then waits for the bus.
module systolab_control (
    input  wire              clk_i,
    input  wire              rst_i,
    input  wire              start_i,
    input  wire              acknowledge_i,
    input  wire              finished_i,
    input  wire              bus_idle_i,
    input  wire [`SL_REPORT] illegal_i,
    input  wire [`SL_REPORT] outside_i,
    input  wire [`SL_REPORT] bus_error_i,
    input  wire              fetch_error_i,
    input  wire [`SL_REPORT] deadlock_i,
    output reg               clear_o,        // holds the units in their idle state
    output reg               busy_o,
    output reg               done_o,
    output reg  [       2:0] fault_o,
    output reg  [      31:0] fault_index_o
);
  localparam [31:0] NO_INDEX = 32'hffff_ffff;

  wire [34:0] fault =
      fetch_error_i           ? {`SL_FAULT_BUS, NO_INDEX} :
      bus_error_i[`SL_RAISED] ? {`SL_FAULT_BUS, 8'd0, bus_error_i[23:0]} :
      outside_i[`SL_RAISED]   ? {`SL_FAULT_ADDRESS, 8'd0, outside_i[23:0]} :
      illegal_i[`SL_RAISED]   ? {`SL_FAULT_ILLEGAL, 8'd0, illegal_i[23:0]} :
      deadlock_i[`SL_RAISED]  ? {`SL_FAULT_DEADLOCK, 8'd0, deadlock_i[23:0]} :
      start_i                 ? {`SL_FAULT_START_WHILE_BUSY, NO_INDEX} :
                                {`SL_FAULT_NONE, NO_INDEX};

  always @(posedge clk_i)
    if (rst_i || start_i && !busy_o) begin
      {clear_o, busy_o, done_o} <= {rst_i, !rst_i, 1'b0};
      {fault_o, fault_index_o} <= {`SL_FAULT_NONE, NO_INDEX};
    end else if (!clear_o) begin
      {fault_o, fault_index_o} <= fault;
      if (finished_i) {clear_o, busy_o, done_o} <= 3'b101;
      else if (fault[34:32] != `SL_FAULT_NONE) clear_o <= 1'b1;
    end else if (busy_o && bus_idle_i) {busy_o, done_o} <= 2'b01;
    else if (acknowledge_i) done_o <= 1'b0;
endmodule
