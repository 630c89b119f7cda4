`include "systolab.vh"

// One lane's arithmetic: a step of a program, in the enabled cycles after its word was asked for.
//   cycle   1        2          3 to 5   6      7         8, which is the next step's 1
//           sources  operation  scale    clamp  result_o  last_o, found_i
// Each control is of the word in the cycle that its name ends with, or as much later as
// SCALE_LATENCY and CLAMP_LATENCY are more than 3 and 1.
module systolab_lane #(
    parameter ACC_BITS = 32,
    parameter DOUBLEROUND = 1
) (
    input  wire                clk_i,
    input  wire                enable_i,
    input  wire                recall0_i,
    input  wire [`SL_SLOT_BITS+1:0] recall_row0_i,
    input  wire                keep1_i,
    input  wire [`SL_SLOT_BITS+1:0] keep_row1_i,
    input  wire [         3:0] plane1_i,      // into {bias from the sum, shift, multiplier, bias}
    input  wire [         7:0] parameter1_i,
    input  wire [ACC_BITS-1:0] sum1_i,        // 0 unless it was read
    input  wire [        31:0] operand1_i,    // likewise
    input  wire [        11:0] sources1_i,    // of a, b, the multiplier and the shift
    input  wire [        31:0] constant1_i,
    input  wire [        31:0] multiplier1_i,
    input  wire [         5:0] shift1_i,
    input  wire [         2:0] operation2_i,
    input  wire                square2_i,
    input  wire                wide2_i,       // u has the accumulators' width
    input  wire [         1:0] rounding4_i,
    input  wire [         4:0] left4_i,
    input  wire [        31:0] zero_point6_i,
    input  wire                wrap6_i,
    input  wire [        31:0] low6_i,
    input  wire [        31:0] high6_i,
    output wire [ACC_BITS-1:0] result_o,
    input  wire                finds8_i,
    input  wire [        31:0] found8_i,
    output wire [ACC_BITS-1:0] last_o
);
  localparam SCALED_BITS = ACC_BITS > 33 ? ACC_BITS : 33;

  reg [ACC_BITS-1:0] bias_q, a_q, b_q, u_q, late_q;
  reg [31:0] channel_multiplier_q, multiplier2_q, multiplier3_q;
  reg [5:0] channel_shift_q, shift2_q, shift3_q, shift4_q;

  wire [31:0] kept;
  wire [SCALED_BITS-1:0] scaled;
  wire [1:0] far;

  // With 48-bit accumulators, each 32-bit value is extended by its sign.
  // verilator lint_off WIDTH
  assign last_o = finds8_i ? $signed(found8_i) : $signed(late_q);
  // verilator lint_on WIDTH

  // Not a function: a call costs Icarus more than all of this.
  `define SL_TAKE(register, which, number, of_channel) \
    case (which) \
      `SL_SOURCE_CONSTANT: register <= $signed(number); \
      `SL_SOURCE_OPERAND:  register <= $signed(sum1_i) | $signed(operand1_i); \
      `SL_SOURCE_LAST:     register <= last_o; \
      `SL_SOURCE_KEPT:     register <= $signed(kept); \
      default:             register <= of_channel; \
    endcase

  function is_less;
    input negative;  // a - b
    is_less = a_q[31] == b_q[31] ? negative : a_q[31];
  endfunction

  function [5:0] leading_zeros;
    input [31:0] value;
    reg [31:0] rest;
    integer level;
    begin
      rest = value;
      for (level = 4; level >= 0; level = level - 1) begin
        leading_zeros[level] = rest >> 32 - (1 << level) == 32'd0;
        if (leading_zeros[level]) rest = rest << (1 << level);
      end
      leading_zeros = rest[31] ? {1'b0, leading_zeros[4:0]} : 6'd32;
    end
  endfunction

  reg [ACC_BITS-1:0] total, u;

  wire subtracts = operation2_i != `SL_OPERATION_ADD;

  // verilator lint_off BLKSEQ
  // verilator lint_off WIDTH
  always @(posedge clk_i)
    if (enable_i) begin
      if (plane1_i != 4'd0) begin
        if (plane1_i[0]) bias_q <= {parameter1_i, bias_q[ACC_BITS-1:8]};
        if (plane1_i[1]) channel_multiplier_q <= {parameter1_i, channel_multiplier_q[31:8]};
        if (plane1_i[2]) channel_shift_q <= parameter1_i[5:0];
        if (plane1_i[3]) bias_q <= sum1_i;
      end

      `SL_TAKE(a_q, sources1_i[11:9], constant1_i, bias_q)
      `SL_TAKE(b_q, sources1_i[8:6], constant1_i, bias_q)
      `SL_TAKE(multiplier2_q, sources1_i[5:3], multiplier1_i, channel_multiplier_q)
      `SL_TAKE(shift2_q, sources1_i[2:0], shift1_i, channel_shift_q)

      // One adder serves the sum, the difference and the comparison.
      total = a_q + (subtracts ? ~b_q : b_q) + subtracts;
      case (operation2_i)
        `SL_OPERATION_COPY: u = a_q;
        `SL_OPERATION_MIN:  u = is_less(total[31]) ? a_q : b_q;
        `SL_OPERATION_MAX:  u = is_less(total[31]) ? b_q : a_q;
        `SL_OPERATION_CLZ:  u = {{ACC_BITS - 6{1'b0}}, leading_zeros(a_q[31:0])};
        default:            u = total;
      endcase
      u_q <= wide2_i ? $signed(u) : $signed(u[31:0]);
      multiplier3_q <= square2_i ? u[31:0] : multiplier2_q;
      {shift3_q, shift4_q, late_q} <= {shift2_q, shift3_q, result_o};
    end
  // verilator lint_on WIDTH
  // verilator lint_on BLKSEQ
  `undef SL_TAKE

  systolab_scale #(.VALUE_BITS(ACC_BITS), .BITS(SCALED_BITS), .DOUBLEROUND(DOUBLEROUND)) scale (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(u_q), .multiplier_i(multiplier3_q),
      .shift_i(shift4_q), .rounding_i(rounding4_i), .left_i(left4_i),
      .scaled_o(scaled), .far_o(far)
  );

  systolab_clamp #(.BITS(ACC_BITS), .VALUE_BITS(SCALED_BITS)) clamp (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(scaled), .far_i(far),
      .zero_point_i(zero_point6_i), .wrap_i(wrap6_i), .low_i(low6_i), .high_i(high6_i),
      .result_o(result_o)
  );

  systolab_ram #(
      .WIDTH(32), .ROWS(`SL_REGISTERS << `SL_SLOT_BITS), .ROW_BITS(`SL_SLOT_BITS + 2)
  ) registers (
      .clk_i(clk_i),
      .write_i(keep1_i), .write_row_i(keep_row1_i), .write_lanes_i(1'b1),
      .write_data_i(last_o[31:0]),
      .read_i(recall0_i), .read_row_i(recall_row0_i), .read_data_o(kept)
  );
endmodule
