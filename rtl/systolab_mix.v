`include "systolab.vh"

// One lane's residual add, as a Mix instruction sets it. MIX_LATENCY enabled cycles:
//   cycle   0         1            4       5    8       9
//           a_i, b_i  differences  scaled  sum  scaled  result_o
module systolab_mix #(
    parameter DOUBLEROUND = 1
) (
    input  wire           clk_i,
    input  wire           enable_i,
    input  wire [`SL_JOB] mix_i,
    input  wire [   53:0] a_multiplier_i,  // times 2^a_left, which keeps the other factor small
    input  wire [   53:0] b_multiplier_i,
    input  wire [    7:0] a_i,
    input  wire [    7:0] b_i,
    output wire [    7:0] result_o
);
  reg [8:0] a_q, b_q;
  reg [31:0] sum_q;

  wire [7:0] a_zero_point = mix_i[`SL_MIX_A_ZERO_POINT];
  wire [7:0] b_zero_point = mix_i[`SL_MIX_B_ZERO_POINT];
  wire [7:0] low = mix_i[`SL_MIX_LOW];
  wire [7:0] high = mix_i[`SL_MIX_HIGH];
  wire [63:0] a_scaled, b_scaled, scaled;

  always @(posedge clk_i)
    if (enable_i) begin
      a_q   <= {a_i[7], a_i} - {a_zero_point[7], a_zero_point};
      b_q   <= {b_i[7], b_i} - {b_zero_point[7], b_zero_point};
      sum_q <= a_scaled[31:0] + b_scaled[31:0];
    end

  systolab_scale #(.VALUE_BITS(9), .MULTIPLIER_BITS(54), .DOUBLEROUND(DOUBLEROUND)) a_scale (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(a_q), .multiplier_i(a_multiplier_i),
      .shift_i(mix_i[`SL_MIX_A_SHIFT]), .rounding_i(mix_i[`SL_MIX_A_ROUNDING]), .scaled_o(a_scaled)
  );

  systolab_scale #(.VALUE_BITS(9), .MULTIPLIER_BITS(54), .DOUBLEROUND(DOUBLEROUND)) b_scale (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(b_q), .multiplier_i(b_multiplier_i),
      .shift_i(mix_i[`SL_MIX_B_SHIFT]), .rounding_i(mix_i[`SL_MIX_B_ROUNDING]), .scaled_o(b_scaled)
  );

  systolab_scale #(.DOUBLEROUND(DOUBLEROUND)) sum_scale (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(sum_q), .multiplier_i(mix_i[`SL_MIX_MULTIPLIER]),
      .shift_i(mix_i[`SL_MIX_SHIFT]), .rounding_i(mix_i[`SL_MIX_ROUNDING]), .scaled_o(scaled)
  );

  systolab_clamp clamp (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(scaled),
      .zero_point_i(mix_i[`SL_MIX_ZERO_POINT]), .wrap_i(1'b0),
      .low_i({{24{low[7]}}, low}), .high_i({{24{high[7]}}, high}), .result_o(result_o)
  );

`ifdef VERILATOR
  wire [`SL_JOB] unused_mix = mix_i;
  wire [63:0] unused_scaled = {a_scaled[63:32], b_scaled[63:32]};
`endif
endmodule
