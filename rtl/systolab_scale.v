`include "systolab.vh"

// value × multiplier >> shift, rounded, modulo 2^64. Latency 3, in enabled cycles.
//   cycle   0                      1 and 2              3
//           value_i, multiplier_i  shift_i, rounding_i  scaled_o
module systolab_scale #(
    parameter VALUE_BITS = 32,
    parameter MULTIPLIER_BITS = 31,
    parameter DOUBLEROUND = 1
) (
    input  wire                              clk_i,
    input  wire                              enable_i,
    input  wire signed [     VALUE_BITS-1:0] value_i,
    input  wire        [MULTIPLIER_BITS-1:0] multiplier_i,
    input  wire        [                5:0] shift_i,
    input  wire        [                1:0] rounding_i,
    output reg  signed [               63:0] scaled_o
);
  localparam [63:0] NUDGE = 64'd1 << 30;
  localparam LOW = MULTIPLIER_BITS / 2;  // the product is made in two halves, for the clock's sake

  reg negative_q;
  reg signed [63:0] low_q, high_q, rounded_q;

  // What to add before the shift: half, or half and 2^30 with the sign. Neither needs an adder.
  function [63:0] rounder;
    input [63:0] half;
    if (rounding_i == `SL_ROUNDING_DOUBLE && DOUBLEROUND != 0 && shift_i > 6'd31)
      rounder = negative_q ? ~(~64'd0 << shift_i) >> 1 & -NUDGE : half | NUDGE;
    else rounder = half;
  endfunction

  always @(posedge clk_i)
    if (enable_i) begin
      low_q <= value_i * $signed({1'b0, multiplier_i[LOW-1:0]});
      high_q <= value_i * $signed({1'b0, multiplier_i[MULTIPLIER_BITS-1:LOW]});
      negative_q <= value_i[VALUE_BITS-1];
      rounded_q <= (high_q << LOW) + low_q + rounder(64'd1 << shift_i >> 1);
      scaled_o <= rounded_q >>> shift_i;
      // A tie has gone up, and leaves no remainder. Its even neighbour has the lowest bit clear.
      if (rounding_i == `SL_ROUNDING_EVEN)
        if (shift_i != 6'd0 && (rounded_q & ~(~64'd0 << shift_i)) == 64'd0) scaled_o[0] <= 1'b0;
    end
endmodule
