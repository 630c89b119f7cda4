`include "systolab.vh"

// Walks one fold's pixels, from the cycle after it takes the fold; it can take the next with the
// last. A pixel is one request, or for a Pool as many as its vector has words. A depthwise row of
// one pixel idles for a cycle first, for the line buffers' sake.
module systolab_streamer #(
    parameter WORD = 4
) (
    input  wire           clk_i,
    input  wire           clear_i,
    output wire           ready_o,
    input  wire           take_i,
    input  wire [`SL_JOB] job_i,         // these eight as systolab_folds gives them
    input  wire [   25:0] v_i,
    input  wire [   25:0] h_i,
    input  wire [    9:0] rows_i,
    input  wire [    9:0] columns_i,
    input  wire           first_i,
    input  wire           opens_tile_i,
    input  wire           last_i,
    output reg  [`SL_JOB] job_o,
    output reg            busy_o,
    output wire           request_o,
    output reg  [   25:0] v_o,
    output reg  [   25:0] h_o,
    output wire [    9:0] bytes_o,
    output reg  [    2:0] word_o,        // which of its vector
    output wire           recall_o,      // the line buffers hold the rows above
    output wire [    5:0] place_o,
    output wire           sum_o,         // this request makes sums, for `row_o`
    output reg  [   17:0] row_o,
    output reg            combine_o,     // with what that row holds
    output reg  [    9:0] columns_o,
    output reg  [   19:0] macs_o,        // in those sums
    output wire           end_o          // the instruction's last request
);
  reg narrow_q, pause_q, last_q;
  reg ends_vector_q, ends_line_q, last_line_q, short_q, single_q;  // known a cycle ahead
  reg [16:0] x_q, y_q, before_last_x_q, before_last_y_q;
  reg [25:0] first_h_q, pixel_h_q;
  reg [12:0] vector_q, left_q;  // bytes
  reg [17:0] tile_row_q, line_row_q;

  // The fold on offer.
  wire takes_conv = job_i[`SL_OPCODE] == `SL_CONV;
  wire takes_depthwise = job_i[`SL_OPCODE] == `SL_DEPTHWISE;
  wire [7:0] taps_y = takes_depthwise ? job_i[`SL_WINDOW_TAPS_Y] : 8'd1;
  wire [7:0] taps_x = takes_depthwise ? job_i[`SL_WINDOW_TAPS_X] : 8'd1;
  wire [9:0] terms = takes_conv ? rows_i : {7'd0, taps_y[2:0]} * {8'd0, taps_x[1:0]};
  wire [12:0] vector = {3'd0, takes_conv ? rows_i : columns_i} << job_i[`SL_WINDOW_ELEMENT];
  wire single = taps_x == 8'd1 && job_i[`SL_WINDOW_WIDTH] == 16'd1;
  wire narrow = taps_y != 8'd1 && single;
  wire [17:0] tile_row =
      first_i ? {2'd0, job_i[`SL_WINDOW_ACC]} :
      !opens_tile_i ? tile_row_q :
      takes_depthwise ? tile_row_q + {2'd0, job_i[`SL_DEPTHWISE_ACC_TILE]} : row_o + 18'd1;

  // The fold at work.
  wire depthwise = job_o[`SL_OPCODE] == `SL_DEPTHWISE;
  wire [7:0] lines = job_o[`SL_WINDOW_TAPS_Y];
  wire ends_fold = request_o && ends_vector_q && ends_line_q && last_line_q;
  wire filled = !depthwise || y_q >= {9'd0, lines - 8'd1};
  wire [25:0] next_h = ends_line_q ? first_h_q : pixel_h_q + {2'd0, job_o[`SL_WINDOW_STEP_X]};
  wire [17:0] next_line_row = line_row_q + {2'd0, filled ? job_o[`SL_DEPTHWISE_ACC_Y] : 16'd0};

  assign ready_o = !busy_o || ends_fold;
  assign request_o = busy_o && !pause_q;
  assign bytes_o = ends_vector_q ? left_q[9:0] : WORD[9:0];
  assign recall_o = request_o && depthwise && lines != 8'd1 && y_q != 17'd0;
  assign place_o = x_q[5:0];
  assign sum_o = request_o && ends_vector_q && filled && x_q < {1'b0, job_o[`SL_WINDOW_WIDTH]};
  assign end_o = ends_fold && last_q;

  always @(posedge clk_i) begin
    if (take_i) begin
      job_o <= job_i;
      {busy_o, narrow_q, pause_q, last_q} <= {1'b1, narrow, narrow, last_i};
      {x_q, y_q, word_o} <= 0;
      {ends_line_q, single_q} <= {2{single}};
      last_line_q <= taps_y == 8'd1 && job_i[`SL_WINDOW_HEIGHT] == 16'd1;
      before_last_x_q <= {1'b0, job_i[`SL_WINDOW_WIDTH]} + {9'd0, taps_x} - 17'd3;
      before_last_y_q <= {1'b0, job_i[`SL_WINDOW_HEIGHT]} + {9'd0, taps_y} - 17'd3;
      v_o <= v_i;
      {h_o, pixel_h_q, first_h_q} <= {3{h_i}};
      {left_q, vector_q} <= {2{vector}};
      {ends_vector_q, short_q} <= {2{vector <= WORD[12:0]}};
      {row_o, line_row_q, tile_row_q} <= {3{tile_row}};
      combine_o <= !opens_tile_i || job_i[`SL_WINDOW_ACCUMULATE];
      columns_o <= columns_i;
      macs_o <= terms * columns_i;
    end else if (ends_fold) busy_o <= 1'b0;
    else if (pause_q) pause_q <= 1'b0;
    else if (busy_o && !ends_vector_q) begin
      h_o <= h_o + WORD[25:0];
      left_q <= left_q - WORD[12:0];
      ends_vector_q <= left_q <= {WORD[11:0], 1'b0};
      word_o <= word_o + 3'd1;
    end else if (busy_o) begin
      {h_o, pixel_h_q} <= {2{next_h}};
      {left_q, ends_vector_q, word_o, pause_q} <= {vector_q, short_q, 3'd0, narrow_q};
      x_q <= ends_line_q ? 17'd0 : x_q + 17'd1;
      ends_line_q <= ends_line_q ? single_q : x_q == before_last_x_q;
      if (ends_line_q) begin
        last_line_q <= y_q == before_last_y_q;
        y_q <= y_q + 17'd1;
        v_o <= v_o + {2'd0, job_o[`SL_WINDOW_STEP_Y]};
      end
      if (!depthwise) row_o <= row_o + 18'd1;
      else if (!ends_line_q) row_o <= row_o + {2'd0, job_o[`SL_DEPTHWISE_ACC_X]};
      else {row_o, line_row_q} <= {2{next_line_row}};
    end
    if (clear_i) busy_o <= 1'b0;
  end
endmodule
