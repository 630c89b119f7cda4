`include "systolab.vh"

// One column's post-processing: bias, scale and clamp, then the residual add and the table if the
// job asks for them. In enabled cycles after the read of the sum:
//   cycle   1      2       5       6 (RESCALE_LATENCY)
//           sum_i  biased  scaled  clamped, residual_i
// `result_o` is the clamped value, or follows it by MIX_LATENCY, LOOKUP_LATENCY or both.
// A tile's parameters may shift in right behind the last sum of the tile before.
module systolab_lane #(
    parameter ACC_BITS = 32,
    parameter DOUBLEROUND = 1
) (
    input  wire                clk_i,
    input  wire                enable_i,
    input  wire [     `SL_JOB] job_i,
    input  wire [        31:0] low_i,
    input  wire [        31:0] high_i,
    input  wire [     `SL_JOB] mix_i,
    input  wire [        53:0] a_multiplier_i,
    input  wire [        53:0] b_multiplier_i,
    input  wire [         2:0] plane_i,        // the parameter is of {shift, multiplier, bias}
    input  wire [         7:0] parameter_i,
    input  wire                table_write_i,
    input  wire [         7:0] table_row_i,
    input  wire [         7:0] table_data_i,
    input  wire [ACC_BITS-1:0] sum_i,
    input  wire [         7:0] residual_i,
    output wire [ACC_BITS-1:0] result_o
);
  reg [ACC_BITS-1:0] bias_q, biased_q;
  reg [31:0] multiplier_q;
  reg [5:0] shift_q;

  wire biased = job_i[`SL_POST_BIASED];
  wire per_channel = job_i[`SL_POST_PER_CHANNEL];
  wire add = job_i[`SL_POST_ADD];
  wire lookup = job_i[`SL_POST_LOOKUP];
  wire [63:0] scaled;
  wire [ACC_BITS-1:0] clamped;
  wire [7:0] mixed, found;
  wire [7:0] activation = add ? mixed : clamped[7:0];

  assign result_o = {clamped[ACC_BITS-1:8], lookup ? found : activation};

  always @(posedge clk_i)
    if (enable_i) begin
      if (plane_i[0]) bias_q <= {parameter_i, bias_q[ACC_BITS-1:8]};
      if (plane_i[1]) multiplier_q <= {parameter_i, multiplier_q[31:8]};
      if (plane_i[2]) shift_q <= parameter_i[5:0];
      biased_q <= biased ? sum_i + bias_q : sum_i;
    end

  systolab_scale #(.VALUE_BITS(ACC_BITS), .DOUBLEROUND(DOUBLEROUND)) scale (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(biased_q),
      .multiplier_i(per_channel ? multiplier_q[30:0] : job_i[`SL_POST_MULTIPLIER]),
      .shift_i(per_channel ? shift_q : job_i[`SL_POST_SHIFT]),
      .rounding_i(job_i[`SL_POST_ROUNDING]), .scaled_o(scaled)
  );

  systolab_clamp #(.BITS(ACC_BITS)) clamp (
      .clk_i(clk_i), .enable_i(enable_i), .value_i(scaled),
      .zero_point_i(job_i[`SL_POST_ZERO_POINT]),
      .wrap_i(ACC_BITS > 32 && job_i[`SL_POST_ELEMENT] == 2'd3),
      .low_i(low_i), .high_i(high_i), .result_o(clamped)
  );

  systolab_mix #(.DOUBLEROUND(DOUBLEROUND)) mix (
      .clk_i(clk_i), .enable_i(enable_i && add), .mix_i(mix_i),
      .a_multiplier_i(a_multiplier_i), .b_multiplier_i(b_multiplier_i),
      .a_i(clamped[7:0]), .b_i(residual_i), .result_o(mixed)
  );

  systolab_ram #(.WIDTH(8), .ROWS(`SL_TABLE_BYTES), .ROW_BITS(8)) results (
      .clk_i(clk_i),
      .write_i(table_write_i), .write_row_i(table_row_i), .write_lanes_i(1'b1),
      .write_data_i(table_data_i),
      .read_i(enable_i && lookup), .read_row_i(activation), .read_data_o(found)
  );

`ifdef VERILATOR
  wire [`SL_JOB] unused_job = job_i;
`endif
endmodule
