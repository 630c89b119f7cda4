`include "systolab.vh"

// Reports, in the next cycle, a run of addresses that leaves a memory or the banks that its
// instruction names. Checks form a chain: one with nothing to report passes on `report_i`.
module systolab_bounds #(
    parameter SIZE = 1024,
    parameter BANK_SIZE = 1 << 23  // a power of two
) (
    input  wire              clk_i,
    input  wire              clear_i,
    input  wire              valid_i,
    input  wire [      25:0] first_i,
    input  wire [      12:0] count_i,
    input  wire [      15:0] banks_i,
    input  wire [      23:0] index_i,
    input  wire [`SL_REPORT] report_i,
    output wire [`SL_REPORT] report_o
);
  localparam BANK = $clog2(BANK_SIZE);

  reg [`SL_REPORT] report_q;

  wire [26:0] first = {1'b0, first_i};
  wire [26:0] last = first + {14'd0, count_i - 13'd1};
  wire [15:0] touched = (16'hffff << first[BANK+:4]) & ~(16'hfffe << last[BANK+:4]);
  wire outside = last >= SIZE[26:0] || |(touched & ~banks_i);
  wire [`SL_REPORT] report = {valid_i && outside && !clear_i, index_i};

  assign report_o = report_q[`SL_RAISED] ? report_q : report_i;

  always @(posedge clk_i) report_q <= report;
endmodule
