`include "systolab.vh"

// One multiply-accumulate cell, with a shadow weight that loads while the other works.
// It never stalls. With LATENCY 1:
//   cycle     0  1  2  3
//   active_i  1  1  1  0
//   swap_i    1  0  0  .
//   act_i     .  a  b  .
//   act_o     .  .  a  b
//   sum_o     .  .  A  B
// A greater LATENCY delays the product, and with it `sum_i` and `sum_o`.
module systolab_cell #(
    parameter ACT_BITS = 8,
    parameter SUM_BITS = 20,
    parameter LATENCY = 1,
    parameter INT4 = 0
) (
    input  wire                       clk_i,
    input  wire                       active_i,     // else it does nothing
    input  wire                       plain_i,      // the next five are not even looked at
    input  wire                       shift_i,
    input  wire                       swap_i,
    input  wire                       depthwise_i,  // passes on `pixel_i` in place of `act_i`
    input  wire                       group_i,      // or `pad_i`, unless both of these are high
    input  wire                       tap_i,
    input  wire        [         8:0] shadow_i,     // from above; never -256
    output reg         [         8:0] shadow_o,
    input  wire                       live_i,       // with a swap: this row is part of the fold
    input  wire        [         1:0] nibble_i,     // with a swap: {the high one, a nibble at all}
    input  wire        [ACT_BITS-1:0] pixel_i,
    input  wire        [ACT_BITS-1:0] pad_i,
    input  wire signed [ACT_BITS-1:0] act_i,        // from the left
    output reg         [ACT_BITS-1:0] act_o,
    input  wire signed [SUM_BITS-1:0] sum_i,        // from above
    output reg  signed [SUM_BITS-1:0] sum_o
);
  localparam signed [ACT_BITS+7:0] SHORT = 0;  // keeps a product to the bits that it needs

  reg signed [8:0] weight_q;

  wire signed [ACT_BITS+7:0] late_product;
  wire late_active;

  // SL_TERM and SL_WORD change no value: they only spare Verilator work.
  // verilator lint_off WIDTH
  always @(posedge clk_i) begin
    if (active_i) begin
      if (LATENCY == 1)
        sum_o <= `SL_TERM(sum_i) + $signed(`SL_WORD(act_i) * `SL_WORD(weight_q) + SHORT);
      if (plain_i) act_o <= act_i;
      else begin
        act_o <= !depthwise_i ? act_i : group_i && tap_i ? pixel_i : pad_i;
        if (shift_i) shadow_o <= shadow_i;
        if (swap_i) begin
          if (!live_i) weight_q <= 9'd0;
          else if (INT4 == 0 || !nibble_i[0]) weight_q <= shadow_o;
          else if (nibble_i[1]) weight_q <= {{5{shadow_o[7]}}, shadow_o[7:4]};
          else weight_q <= {{5{shadow_o[3]}}, shadow_o[3:0]};
        end
      end
    end
    if (LATENCY > 1) if (late_active) sum_o <= sum_i + late_product;
  end
  // verilator lint_on WIDTH

  generate
    if (LATENCY > 1) begin : g_pipelined
      wire signed [ACT_BITS+7:0] product = act_i * weight_q;

      systolab_delay #(.WIDTH(ACT_BITS + 9), .DEPTH(LATENCY - 1), .CLEARS(0)) stages (
          .clk_i(clk_i), .clear_i(1'b0), .enable_i(1'b1),
          .data_i({active_i, product}), .data_o({late_active, late_product})
      );
    end else begin : g_direct
      assign {late_active, late_product} = 0;
    end
  endgenerate
endmodule
