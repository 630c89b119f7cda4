`include "systolab.vh"

// value × multiplier >> shift, rounded, modulo 2^64. Latency 3, in enabled cycles.
//   cycle   0                      1                    2        3
//           value_i, multiplier_i  shift_i, rounding_i  shift_i  scaled_o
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

  reg negative_q;
  reg signed [63:0] product_q, rounded_q;

  // What to add before the shift: half, half less 1, or half ± 2^30. None of them needs an adder.
  function [63:0] rounder;
    input [63:0] half;
    input [63:0] below_half;
    if (rounding_i == `SL_ROUNDING_EVEN && !product_q[shift_i]) rounder = below_half;
    else if (rounding_i == `SL_ROUNDING_DOUBLE && DOUBLEROUND != 0 && shift_i > 6'd31)
      rounder = negative_q ? below_half & -NUDGE : half | NUDGE;
    else rounder = half;
  endfunction

  always @(posedge clk_i)
    if (enable_i) begin
      product_q  <= value_i * $signed({1'b0, multiplier_i});
      negative_q <= value_i[VALUE_BITS-1];
      rounded_q  <= product_q + rounder(64'd1 << shift_i >> 1, ~(~64'd0 << shift_i) >> 1);
      scaled_o   <= rounded_q >>> shift_i;
    end
endmodule
