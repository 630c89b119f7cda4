`include "systolab.vh"

// Walks a Post, from the cycle after its start. For each column tile it asks for the parameters, a
// plane a cycle, and then for the outputs, a word a cycle. A Table is TABLE_BYTES planes of 1 byte.
module systolab_outputs #(
    parameter COLS = 4,
    parameter WORD = 4,
    parameter ACC_BITS = 32
) (
    input  wire           clk_i,
    input  wire           clear_i,
    input  wire           copy_i,        // only while the unit is idle
    input  wire           start_i,
    input  wire [`SL_JOB] job_i,
    output reg  [`SL_JOB] job_o,
    output reg  [    9:0] columns_o,
    output wire           plane_o,       // a plane of `columns_o` bytes
    output reg  [    8:0] planes_o,      // left, with this one
    output reg  [   25:0] parameters_o,
    output wire           request_o,     // a word of the vector made from `row_o`
    output reg  [   17:0] row_o,
    output reg  [    2:0] word_o,        // which of its vector
    output reg  [   25:0] output_o,
    output wire [    9:0] bytes_o,
    output reg  [   25:0] residual_o,
    output wire           last_o         // the instruction's last plane or request
);
  localparam BIAS_PLANES = ACC_BITS / 8;

  reg busy_q;
  reg [15:0] channels_q;  // left, after this tile's
  reg [12:0] left_q;  // bytes of the vector
  reg [15:0] x_q, y_q;  // counted from 1
  reg [25:0] tile_output_q, line_output_q, pixel_output_q, tile_residual_q, line_residual_q;

  function [8:0] planes;
    input biased;
    input per_channel;
    planes = (biased ? BIAS_PLANES[8:0] : 9'd0) + (per_channel ? `SL_SCALE_PLANES : 9'd0);
  endfunction

  // `channels_q`, `columns_o` and `left_q` for the first tile of so many channels.
  function [38:0] tile;
    input [15:0] channels;
    input [1:0] size;
    if (channels <= COLS[15:0]) tile = {16'd0, channels[9:0], {3'd0, channels[9:0]} << size};
    else tile = {channels - COLS[15:0], COLS[9:0], COLS[12:0] << size};
  endfunction

  wire fills_table = job_o[`SL_OPCODE] == `SL_TABLE;
  wire [1:0] element = job_o[`SL_POST_ELEMENT];
  wire last_tile = channels_q == 16'd0;
  wire ends_vector = left_q <= WORD[12:0];
  wire ends_line = x_q == job_o[`SL_POST_WIDTH];
  wire ends_tile = ends_line && y_q == job_o[`SL_POST_HEIGHT];

  wire [25:0] next_output =
      ends_tile ? tile_output_q + (COLS[25:0] << element) :
      ends_line ? line_output_q + {2'd0, job_o[`SL_POST_OUTPUT_Y]} :
                  pixel_output_q + {2'd0, job_o[`SL_POST_OUTPUT_X]};
  wire [25:0] next_residual =
      ends_tile ? tile_residual_q + COLS[25:0] :
      ends_line ? line_residual_q + {2'd0, job_o[`SL_POST_RESIDUAL_Y]} :
                  residual_o + {2'd0, job_o[`SL_POST_RESIDUAL_X]};

  assign plane_o = busy_q && planes_o != 9'd0;
  assign request_o = busy_q && planes_o == 9'd0;
  assign bytes_o = ends_vector ? left_q[9:0] : WORD[9:0];
  assign last_o = fills_table ? plane_o && planes_o == 9'd1
                              : request_o && ends_vector && ends_tile && last_tile;

  always @(posedge clk_i) begin
    if (copy_i) begin
      job_o  <= job_i;
      busy_q <= start_i && job_i[`SL_OPCODE] != `SL_MIX;
      if (job_i[`SL_OPCODE] == `SL_TABLE) begin
        columns_o <= 10'd1;
        planes_o <= `SL_TABLE_BYTES;
        parameters_o <= {2'd0, job_i[`SL_TABLE_PARAMETERS]};
      end else begin
        {channels_q, columns_o, left_q} <= tile(job_i[`SL_POST_CHANNELS], job_i[`SL_POST_ELEMENT]);
        planes_o <= planes(job_i[`SL_POST_BIASED], job_i[`SL_POST_PER_CHANNEL]);
        parameters_o <= {2'd0, job_i[`SL_POST_PARAMETERS]};
      end
      {x_q, y_q, word_o} <= {16'd1, 16'd1, 3'd0};
      row_o <= {2'd0, job_i[`SL_POST_ACC]};
      {output_o, pixel_output_q, line_output_q, tile_output_q} <= {4{2'd0, job_i[`SL_POST_OUTPUT]}};
      {residual_o, line_residual_q, tile_residual_q} <= {3{2'd0, job_i[`SL_POST_RESIDUAL]}};
    end else if (plane_o) begin
      planes_o <= planes_o - 9'd1;
      parameters_o <= parameters_o + {16'd0, columns_o};
    end else if (request_o && !ends_vector) begin
      word_o   <= word_o + 3'd1;
      left_q   <= left_q - WORD[12:0];
      output_o <= output_o + WORD[25:0];
    end else if (request_o) begin
      word_o <= 3'd0;
      left_q <= {3'd0, columns_o} << element;
      row_o <= row_o + 18'd1;
      x_q <= ends_line ? 16'd1 : x_q + 16'd1;
      {output_o, pixel_output_q, residual_o} <= {next_output, next_output, next_residual};
      if (ends_line) begin
        y_q <= ends_tile ? 16'd1 : y_q + 16'd1;
        {line_output_q, line_residual_q} <= {next_output, next_residual};
      end
      if (ends_tile) begin
        {tile_output_q, tile_residual_q} <= {next_output, next_residual};
        {channels_q, columns_o, left_q} <= tile(channels_q, element);
        planes_o <= planes(job_o[`SL_POST_BIASED], job_o[`SL_POST_PER_CHANNEL]);
      end
    end
    if (clear_i || last_o) busy_q <= 1'b0;
  end
endmodule
