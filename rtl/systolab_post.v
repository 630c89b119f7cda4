`include "systolab.vh"

// The post-processing unit: Post, Mix and Table, one at a time.
// A word is written RESCALE_LATENCY + 1 cycles after its request, and MIX_LATENCY and
// LOOKUP_LATENCY later if the Post uses those stages. A Post ends with its last write, a Table in
// the cycle after its last plane, and a Mix in the cycle after its start.
module systolab_post #(
    parameter COLS = 4,
    parameter WORD = 4,
    parameter SCRATCHPAD_BYTES = 1024,
    parameter BANK_BYTES = 64,
    parameter PARAMETER_BYTES = 1024,
    parameter ACC_BITS = 32,
    parameter ACC_ROWS = 64,
    parameter ACC_BANK_ROWS = 8,
    parameter INT16 = 0,
    parameter DOUBLEROUND = 1
) (
    input  wire                     clk_i,
    input  wire                     clear_i,
    input  wire                     met_i,
    input  wire                     start_i,
    input  wire [          `SL_JOB] job_i,
    input  wire                     busy_i,               // a job is in flight
    output reg                      end_o,
    output reg  [       `SL_REPORT] outside_o,            // a cycle late, but before a write
    output wire                     parameter_read_o,
    output wire [             23:0] parameter_address_o,
    output wire [              9:0] parameter_bytes_o,
    input  wire [       8*COLS-1:0] parameter_data_i,
    output wire                     acc_read_o,
    output wire [             15:0] acc_row_o,
    input  wire [COLS*ACC_BITS-1:0] acc_data_i,
    output wire                     residual_read_o,
    output wire [             23:0] residual_address_o,
    output wire [              9:0] residual_bytes_o,
    input  wire [       8*COLS-1:0] residual_data_i,
    output reg                      write_o,
    output reg  [             23:0] write_address_o,
    output reg  [              9:0] write_bytes_o,
    output reg  [       8*WORD-1:0] write_data_o,
    output wire [              9:0] values_o              // for the counters
);
  // Requests.
  wire [`SL_JOB] job;
  wire [25:0] parameters, address, residual;
  wire [17:0] row;
  wire [9:0] columns, bytes;
  wire [8:0] planes;
  wire [2:0] word;
  wire last;
  wire [`SL_REPORT] outside_parameters, outside_rows, outside_residual, outside;

  reg enable_q;  // a Post is in flight

  wire copies = met_i && !busy_i;
  wire fills_table = job[`SL_OPCODE] == `SL_TABLE;
  wire add = job[`SL_POST_ADD];
  wire lookup = job[`SL_POST_LOOKUP];
  wire [1:0] element = job[`SL_POST_ELEMENT];

  assign {parameter_address_o, parameter_bytes_o} = {parameters[23:0], columns};
  assign acc_row_o = row[15:0];
  assign values_o = acc_read_o && word == 3'd0 ? columns : 10'd0;

  systolab_outputs #(.COLS(COLS), .WORD(WORD), .ACC_BITS(ACC_BITS)) outputs (
      .clk_i(clk_i), .clear_i(clear_i),
      .copy_i(copies), .start_i(start_i), .job_i(job_i), .job_o(job),
      .columns_o(columns), .plane_o(parameter_read_o), .planes_o(planes), .parameters_o(parameters),
      .request_o(acc_read_o), .row_o(row), .word_o(word), .output_o(address), .bytes_o(bytes),
      .residual_o(residual), .last_o(last)
  );

  systolab_bounds #(.SIZE(PARAMETER_BYTES)) parameter_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(parameter_read_o),
      .first_i(parameters), .count_i({3'd0, columns}), .banks_i(16'hffff),
      .index_i(job[`SL_INDEX]), .report_i(25'd0), .report_o(outside_parameters)
  );

  systolab_bounds #(.SIZE(ACC_ROWS), .BANK_SIZE(ACC_BANK_ROWS)) row_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(acc_read_o),
      .first_i({8'd0, row}), .count_i(13'd1), .banks_i({8'd0, job[`SL_ACC_BANKS]}),
      .index_i(job[`SL_INDEX]), .report_i(outside_parameters), .report_o(outside_rows)
  );

  systolab_bounds #(.SIZE(SCRATCHPAD_BYTES), .BANK_SIZE(BANK_BYTES)) residual_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(acc_read_o && add),
      .first_i(residual), .count_i({3'd0, columns}), .banks_i(job[`SL_READ_BANKS]),
      .index_i(job[`SL_INDEX]), .report_i(outside_rows), .report_o(outside_residual)
  );

  systolab_bounds #(.SIZE(SCRATCHPAD_BYTES), .BANK_SIZE(BANK_BYTES)) output_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(acc_read_o),
      .first_i(address), .count_i({3'd0, bytes}), .banks_i(job[`SL_WRITE_BANKS]),
      .index_i(job[`SL_INDEX]), .report_i(outside_residual), .report_o(outside)
  );

  systolab_delay #(.WIDTH(35), .DEPTH(`SL_RESCALE_LATENCY - 1)) until_residual (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(enable_q && add),
      .data_i({acc_read_o, residual[23:0], columns}),
      .data_o({residual_read_o, residual_address_o, residual_bytes_o})
  );

  // Lanes.
  reg [`SL_JOB] mix_q;
  reg [53:0] a_multiplier_q, b_multiplier_q;
  reg [2:0] plane_q;
  reg table_write_q;
  reg [7:0] table_row_q;

  wire is_mix = job_i[`SL_OPCODE] == `SL_MIX;
  wire scale_plane = job[`SL_POST_PER_CHANNEL] && planes <= `SL_SCALE_PLANES;
  wire [2:0] plane = !scale_plane ? 3'b001 : planes == 9'd1 ? 3'b100 : 3'b010;
  wire [15:0] least = job[`SL_POST_LOW];
  wire [15:0] greatest = job[`SL_POST_HIGH];
  wire [31:0] low = element[1] ? 32'h8000_0000 : {{16{least[15]}}, least};
  wire [31:0] high = element[1] ? 32'h7fff_ffff : {{16{greatest[15]}}, greatest};
  wire [ACC_BITS-1:0] result[0:COLS-1];

  always @(posedge clk_i) begin
    if (copies && is_mix) begin
      mix_q <= job_i;
      a_multiplier_q <= {23'd0, job_i[`SL_MIX_A_MULTIPLIER]} << job_i[`SL_MIX_A_LEFT];
      b_multiplier_q <= {23'd0, job_i[`SL_MIX_B_MULTIPLIER]} << job_i[`SL_MIX_B_LEFT];
    end
    {plane_q, table_write_q} <= parameter_read_o ? {plane, fills_table} : 4'd0;
    if (parameter_read_o) table_row_q <= 8'd128 - planes[7:0];  // from -128 up
  end

  genvar c;
  generate
    for (c = 0; c < COLS; c = c + 1) begin : g_lane
      systolab_lane #(.ACC_BITS(ACC_BITS), .DOUBLEROUND(DOUBLEROUND)) lane (
          .clk_i(clk_i), .enable_i(enable_q), .job_i(job), .low_i(low), .high_i(high),
          .mix_i(mix_q), .a_multiplier_i(a_multiplier_q), .b_multiplier_i(b_multiplier_q),
          .plane_i(plane_q), .parameter_i(parameter_data_i[8*c+:8]),
          .table_write_i(table_write_q), .table_row_i(table_row_q),
          .table_data_i(parameter_data_i[7:0]),
          .sum_i(acc_data_i[ACC_BITS*c+:ACC_BITS]), .residual_i(residual_data_i[8*c+:8]),
          .result_o(result[c])
      );
    end
  endgenerate

  // Writes. What a request knows of its write passes the stages that its values pass.
  wire [38:0] rescaled, mixed, looked_up;
  wire [38:0] activated = add ? mixed : rescaled;
  wire [23:0] ripe_address;
  wire [9:0] ripe_bytes;
  wire [2:0] ripe_word;
  wire ripe, ripe_last;

  assign {ripe, ripe_last, ripe_word, ripe_address, ripe_bytes} = lookup ? looked_up : activated;

  systolab_delay #(.WIDTH(39), .DEPTH(`SL_RESCALE_LATENCY)) with_rescale (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(enable_q),
      .data_i({acc_read_o, last, word, address[23:0], bytes}), .data_o(rescaled)
  );

  systolab_delay #(.WIDTH(39), .DEPTH(`SL_MIX_LATENCY)) with_mix (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(enable_q && add),
      .data_i(rescaled), .data_o(mixed)
  );

  systolab_delay #(.WIDTH(39), .DEPTH(`SL_LOOKUP_LATENCY)) with_lookup (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(enable_q && lookup),
      .data_i(activated), .data_o(looked_up)
  );

  // One word of the lanes' results, laid out as elements.
  function [8*WORD-1:0] word_of_results;
    input [2:0] place;
    integer k;
    reg [8*WORD*8-1:0] vector;
    reg [63:0] value;
    begin
      vector = 0;
      for (k = 0; k < COLS; k = k + 1) begin
        value = {{64 - ACC_BITS{result[k][ACC_BITS-1]}}, result[k]};
        if (element == 2'd0) vector[8*k+:8] = value[7:0];
        else if (element == 2'd2) vector[32*k+:32] = value[31:0];
        else if (element == 2'd1 && INT16 != 0) vector[16*k+:16] = value[15:0];
        else if (INT16 != 0) vector[64*k+:64] = value;
      end
      word_of_results = vector[8*WORD*place+:8*WORD];
    end
  endfunction

  always @(posedge clk_i) begin
    outside_o <= outside;
    write_o <= !clear_i && ripe;
    end_o   <= !clear_i && (ripe_last || start_i && is_mix || fills_table && last);
    if (clear_i || end_o) enable_q <= 1'b0;
    else if (start_i) enable_q <= job_i[`SL_OPCODE] == `SL_POST;
    if (enable_q) {write_address_o, write_bytes_o} <= {ripe_address, ripe_bytes};
    if (ripe) write_data_o <= word_of_results(ripe_word);
  end
endmodule
