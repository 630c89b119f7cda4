`include "systolab.vh"

// Reports, in the next cycle, a run of addresses that leaves a memory or the banks that its
// instruction names. Checks form a chain: one with nothing to report passes on `report_i`.
module systolab_bounds #(
    parameter SIZE = 1024,
    parameter BANK_SIZE = 1 << 23  // a power of two
) (
    input  wire              clk_i,
    input  wire              clear_i,
    input  wire              enable_i,  // high at least with `valid_i`, and settles early
    input  wire              valid_i,
    input  wire [      25:0] first_i,
    input  wire [      12:0] count_i,
    input  wire [      15:0] banks_i,
    input  wire [      23:0] index_i,
    input  wire [`SL_REPORT] report_i,
    output wire [`SL_REPORT] report_o
);
  localparam BANK = $clog2(BANK_SIZE);
  localparam BITS = $clog2(SIZE);

  reg valid_q, far_q;
  reg [BITS-1:0] first_q;
  reg [12:0] more_q;
  reg [15:0] banks_q;
  reg [23:0] index_q;

  wire [26:0] first = {{27 - BITS{1'b0}}, first_q};
  wire [26:0] last = first + {14'd0, more_q};
  wire [15:0] touched = (16'hffff << first[BANK+:4]) & ~(16'hfffe << last[BANK+:4]);
  wire outside = far_q || last >= SIZE[26:0] || |(touched & ~banks_q);

  assign report_o = valid_q && outside ? {1'b1, index_q} : report_i;

  always @(posedge clk_i)
    if (enable_i) begin
      {valid_q, far_q, first_q} <= {valid_i && !clear_i, |first_i[25:BITS], first_i[BITS-1:0]};
      {more_q, banks_q, index_q} <= {count_i - 13'd1, banks_i, index_i};
    end else valid_q <= 1'b0;
endmodule
