`include "systolab.vh"

// The compute unit: Conv, Depthwise and Pool. The weights of one fold load while the fold before it
// streams, across instructions too. In cycles after a request of the streamer:
//   WINDOW_LATENCY   its word enters the array
//   ARRAY_LATENCY    its sums are written, and the instruction ends with its last request's
//   POOL_LATENCY     likewise for a Pool, which passes the array by, and waits until it is empty
module systolab_compute #(
    parameter ROWS = 4,
    parameter COLS = 4,
    parameter WORD = 4,
    parameter TAPS = 3,
    parameter LINES = 1,
    parameter SCRATCHPAD_BYTES = 1024,
    parameter BANK_BYTES = 64,
    parameter WEIGHT_BYTES = 1024,
    parameter ACC_BITS = 32,
    parameter ACC_ROWS = 64,
    parameter ACC_BANK_ROWS = 8,
    parameter CELL_LATENCY = 1,
    parameter INT4 = 0,
    parameter INT16 = 0
) (
    input  wire                     clk_i,
    input  wire                     clear_i,
    input  wire                     met_i,
    input  wire                     start_i,
    input  wire [          `SL_JOB] job_i,
    input  wire                     busy_i,            // a job is in flight
    output wire                     ready_o,
    output wire                     end_o,
    output reg  [       `SL_REPORT] outside_o,         // a cycle late, but before a write
    output wire                     weight_read_o,
    output wire [             23:0] weight_address_o,
    output wire [              9:0] weight_bytes_o,
    input  wire [       8*COLS-1:0] weight_data_i,
    output wire                     image_read_o,
    output wire [             23:0] image_address_o,
    output wire [              9:0] image_bytes_o,
    output wire [              9:0] image_lane_o,
    input  wire [       8*WORD-1:0] image_data_i,
    output wire                     acc_read_o,
    output wire [             15:0] acc_read_row_o,
    input  wire [COLS*ACC_BITS-1:0] acc_data_i,
    output wire                     acc_write_o,
    output wire [             15:0] acc_write_row_o,
    output wire [COLS*ACC_BITS-1:0] acc_data_o,
    output wire                     streaming_o,       // the rest is for the counters
    output wire                     filling_o,
    output wire                     pooling_o,
    output wire [             19:0] macs_o,
    output wire [              9:0] streamed_bytes_o,
    output wire [              9:0] sums_read_o,
    output wire [              9:0] sums_written_o
);
  localparam ACT_BITS = INT16 != 0 ? 16 : 8;
  localparam OPERANDS = ROWS > COLS ? ROWS : COLS;
  localparam ARRAY_LATENCY =
      `SL_WINDOW_LATENCY + ROWS + COLS + CELL_LATENCY - 2 + `SL_COMBINE_LATENCY;
  localparam POOL_LATENCY = `SL_WINDOW_LATENCY + `SL_COMBINE_LATENCY;

  // Folds, and their weights.
  wire [`SL_JOB] fold_job;
  wire [25:0] weight_address, fold_v, fold_h;
  wire [ROWS-1:0] shift;
  wire [9:0] fold_rows;
  wire [7:0] weight_zp;
  wire [1:0] nibble;
  wire offer, take, first, opens_tile, last;
  wire [`SL_REPORT] outside_weights, outside_rows, outside;

  assign weight_address_o = weight_address[23:0];

  systolab_folds #(.ROWS(ROWS), .COLS(COLS), .TAPS(TAPS), .INT4(INT4)) folds (
      .clk_i(clk_i), .clear_i(clear_i),
      .met_i(met_i), .start_i(start_i), .job_i(job_i), .ready_o(ready_o),
      .read_o(weight_read_o), .address_o(weight_address), .shift_o(shift), .weight_zp_o(weight_zp),
      .offer_o(offer), .take_i(take), .job_o(fold_job), .v_o(fold_v), .h_o(fold_h),
      .rows_o(fold_rows), .columns_o(weight_bytes_o), .nibble_o(nibble),
      .first_o(first), .opens_tile_o(opens_tile), .last_o(last)
  );

  systolab_bounds #(.SIZE(WEIGHT_BYTES)) weight_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(weight_read_o),
      .first_i(weight_address), .count_i({3'd0, weight_bytes_o}), .banks_i(16'hffff),
      .index_i(fold_job[`SL_INDEX]), .report_i(25'd0), .report_o(outside_weights)
  );

  // Pixels.
  wire [`SL_JOB] job;
  wire [25:0] v, h;
  wire [19:0] macs;
  wire [17:0] row;
  wire [9:0] bytes, columns;
  wire [5:0] place;
  wire [2:0] word_place;
  wire streamer_ready, streamer_busy, request, recall, sum, combine, ends;
  wire [8*WORD-1:0] word;

  wire pool = job[`SL_OPCODE] == `SL_POOL;
  wire depthwise = job[`SL_OPCODE] == `SL_DEPTHWISE;
  wire feeding = streamer_busy && !pool;
  wire takes_pool = fold_job[`SL_OPCODE] == `SL_POOL;

  reg [ARRAY_LATENCY-1:0] fed_q, filtered_q;  // a bit for each of the last cycles

  assign take = offer && streamer_ready && !(takes_pool && (feeding || |fed_q));

  always @(posedge clk_i)
    if (clear_i) {fed_q, filtered_q} <= 0;
    else if (busy_i) begin
      fed_q <= {fed_q[ARRAY_LATENCY-2:0], feeding};
      filtered_q <= {filtered_q[ARRAY_LATENCY-2:0], request && depthwise};
    end

  systolab_streamer #(.WORD(WORD)) streamer (
      .clk_i(clk_i), .clear_i(clear_i), .ready_o(streamer_ready), .take_i(take),
      .job_i(fold_job), .v_i(fold_v), .h_i(fold_h), .rows_i(fold_rows), .columns_i(weight_bytes_o),
      .first_i(first), .opens_tile_i(opens_tile), .last_i(last),
      .job_o(job), .busy_o(streamer_busy), .request_o(request), .v_o(v), .h_o(h), .bytes_o(bytes),
      .word_o(word_place), .recall_o(recall), .place_o(place), .sum_o(sum), .row_o(row),
      .combine_o(combine), .columns_o(columns), .macs_o(macs), .end_o(ends)
  );

  systolab_bounds #(.SIZE(ACC_ROWS), .BANK_SIZE(ACC_BANK_ROWS)) row_bounds (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i), .valid_i(sum),
      .first_i({8'd0, row}), .count_i(13'd1), .banks_i({8'd0, job[`SL_ACC_BANKS]}),
      .index_i(job[`SL_INDEX]), .report_i(outside_weights), .report_o(outside_rows)
  );

  systolab_window #(
      .WORD(WORD), .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES), .BANK_BYTES(BANK_BYTES)
  ) window (
      .clk_i(clk_i), .clear_i(clear_i),
      .request_i(request), .job_i(job), .v_i(v), .h_i(h), .bytes_i(bytes),
      .read_o(image_read_o), .address_o(image_address_o), .bytes_o(image_bytes_o),
      .lane_o(image_lane_o), .data_i(image_data_i), .word_o(word),
      .outside_i(outside_rows), .outside_o(outside)
  );

  assign streaming_o = sum && !pool;
  assign filling_o = feeding && !sum;
  assign pooling_o = streamer_busy && pool;
  assign macs_o = streaming_o ? macs : 20'd0;
  assign streamed_bytes_o = request ? bytes : 10'd0;
  assign sums_read_o = sum && combine ? columns : 10'd0;
  assign sums_written_o = sum ? columns : 10'd0;

  // What goes with a word to the array or past it, and with a line of weights to the array.
  wire [ROWS-1:0] late_shift;
  wire [9:0] late_rows;
  wire [7:0] late_weight_zp, next_pixel;
  wire [2:0] late_word_place;
  wire [1:0] late_nibble, late_element;
  wire late_swap, late_valid, late_depthwise, late_pool;
  wire [OPERANDS*ACT_BITS-1:0] operands;
  wire [COLS*ACC_BITS-1:0] sums, pooled;

  reg [8*COLS-1:0] weights_q;

  always @(posedge clk_i) begin
    if (busy_i) weights_q <= weight_data_i;
    outside_o <= outside;
  end

  systolab_delay #(.WIDTH(ROWS + 16), .DEPTH(`SL_WINDOW_LATENCY - 1)) before_word (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i),
      .data_i({shift, weight_zp, request && depthwise, recall, depthwise ? place : 6'd0}),
      .data_o({late_shift, late_weight_zp, next_pixel})
  );

  systolab_delay #(.WIDTH(21), .DEPTH(`SL_WINDOW_LATENCY)) with_word (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i),
      .data_i({take && !takes_pool, fold_rows, nibble,
               streaming_o, depthwise, pooling_o, job[`SL_WINDOW_ELEMENT], word_place}),
      .data_o({late_swap, late_rows, late_nibble,
               late_valid, late_depthwise, late_pool, late_element, late_word_place})
  );

  function [OPERANDS*ACT_BITS-1:0] extended;
    input [8*OPERANDS-1:0] narrow;
    integer k;
    for (k = 0; k < OPERANDS; k = k + 1) begin
      extended[ACT_BITS*k+:ACT_BITS] = {ACT_BITS{narrow[8*k+7]}};
      extended[ACT_BITS*k+:8] = narrow[8*k+:8];
    end
  endfunction

  generate
    if (INT16 != 0) begin : g_int16
      assign operands = late_element[0] ? word[16*OPERANDS-1:0] : extended(word[8*OPERANDS-1:0]);
    end else begin : g_int8
      assign operands = word[8*OPERANDS-1:0];
    end
  endgenerate

  systolab_array #(
      .ROWS(ROWS), .COLS(COLS), .OPERANDS(OPERANDS), .TAPS(TAPS), .LINES(LINES),
      .ACT_BITS(ACT_BITS), .ACC_BITS(ACC_BITS), .CELL_LATENCY(CELL_LATENCY), .INT4(INT4)
  ) array (
      .clk_i(clk_i), .enable_i(busy_i), .filtering_i(|filtered_q),
      .shift_i(late_shift), .weights_i(weights_q), .weight_zp_i(late_weight_zp),
      .swap_i(late_swap), .fold_rows_i(late_rows), .nibble_i(late_nibble),
      .valid_i(late_valid), .depthwise_i(late_depthwise), .operands_i(operands),
      .next_pixel_i(next_pixel[7]), .next_recall_i(next_pixel[6]), .next_place_i(next_pixel[5:0]),
      .sums_o(sums)
  );

  systolab_widen #(.COLS(COLS), .WORD(WORD), .ACC_BITS(ACC_BITS), .INT16(INT16)) widen (
      .clk_i(clk_i), .valid_i(late_pool), .element_i(late_element), .place_i(late_word_place),
      .word_i(word), .vector_o(pooled)
  );

  // What goes with sums to the accumulators. The two ways never arrive together.
  wire [19:0] route = {sum, ends, combine, pool && job[`SL_POOL_MAXIMUM], row[15:0]};
  wire [19:0] array_route, pool_route;
  wire routed_sum, routed_end, routed_combine, routed_maximum;

  assign {routed_sum, routed_end, routed_combine, routed_maximum, acc_read_row_o} =
      array_route | pool_route;

  systolab_delay #(.WIDTH(20), .DEPTH(ARRAY_LATENCY - `SL_COMBINE_LATENCY)) through_array (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i),
      .data_i(feeding ? route : 20'd0), .data_o(array_route)
  );

  systolab_delay #(.WIDTH(20), .DEPTH(POOL_LATENCY - `SL_COMBINE_LATENCY)) past_array (
      .clk_i(clk_i), .clear_i(clear_i), .enable_i(busy_i),
      .data_i(pooling_o ? route : 20'd0), .data_o(pool_route)
  );

  systolab_combine #(.COLS(COLS), .ACC_BITS(ACC_BITS)) combiner (
      .clk_i(clk_i), .clear_i(clear_i),
      .valid_i(routed_sum), .row_i(acc_read_row_o), .combine_i(routed_combine),
      .pool_i(late_pool), .maximum_i(routed_maximum), .end_i(routed_end),
      .sums_i(sums), .pooled_i(pooled), .read_o(acc_read_o), .data_i(acc_data_i),
      .write_o(acc_write_o), .write_row_o(acc_write_row_o), .write_data_o(acc_data_o),
      .end_o(end_o)
  );
endmodule
