`include "systolab.vh"

// The weight-stationary array, with the triangles that skew its inputs and straighten its sums.
// Stage k of an input is k cycles late. Cell (r, c) works in stage r + c + 1, and a vector's sums
// come out together, in stage ROWS + COLS + CELL_LATENCY - 1. Nothing is reset: junk runs ahead.
//
// Operands move right and sums down. The rows form SEGMENTS, and weights shift down the shadows of
// each, reaching column c in stage c. systolab_feeder says when, so that they follow the last swap.
// A Conv's elements go to the segments in turn, so that neighbouring lines load at once.
//
// For depthwise filters, column c takes operand c. Its rows form LINES groups of TAPS; all cells of
// group g multiply the pixel of g image rows before, so a sum meets consecutive pixels on its way.
// A cell gets its pixel as it gets any operand: from the register to its left. Where a sum does not
// name a cell's group and tap, that is the padding.
module systolab_array #(
    parameter ROWS = 4,
    parameter COLS = 4,
    parameter OPERANDS = 4,  // the greater of ROWS and COLS
    parameter SEGMENTS = 1,
    parameter TAPS = 3,
    parameter LINES = 1,
    parameter ACT_BITS = 8,
    parameter ACC_BITS = 32,
    parameter CELL_LATENCY = 1,
    parameter INT4 = 0
) (
    input  wire                         clk_i,
    input  wire                         enable_i,       // anything is on its way through
    input  wire                         filtering_i,    // a depthwise pixel is
    input  wire                         loading_i,      // a cycle before segment 0's weights
    input  wire [             ROWS-1:0] shift_i,        // the rows whose shadows move
    input  wire [  9*SEGMENTS*COLS-1:0] weights_i,      // by column, and then by segment
    input  wire                         swap_i,         // a cycle before a fold's first vector
    input  wire [                  9:0] fold_rows_i,    // these three with a swap
    input  wire                         fold_filters_i,
    input  wire [                  1:0] nibble_i,
    input  wire                         valid_i,        // the vector starts a sum
    input  wire                         depthwise_i,
    input  wire [OPERANDS*ACT_BITS-1:0] operands_i,
    input  wire [             TAPS-1:0] taps_i,         // of the sum that a pixel starts
    input  wire [            LINES-1:0] groups_i,
    input  wire [         ACT_BITS-1:0] pad_i,
    input  wire [           `SL_PLACES] places_i,       // of the pixel, in the line buffers
    output reg  [    COLS*ACC_BITS-1:0] sums_o
);
  localparam STAGES = ROWS + COLS;
  localparam SUM_BITS = ACT_BITS + 8 + $clog2(ROWS);  // a weight is within 255 of 0
  localparam COUNT_BITS = $clog2(ROWS + 1);
  localparam FOLD_BITS = COUNT_BITS + 4;
  localparam HEADS = 9 * SEGMENTS;

  // Control, by stage.
  reg [STAGES-2:0] active_q, plain_q, depthwise_q;
  reg [FOLD_BITS*(STAGES-1)-1:0] fold_q;
  reg [ROWS*(COLS-1)-1:0] shift_q;

  wire loads = swap_i || loading_i;  // it passes a cell in all cycles in which that cell shifts
  wire [STAGES-1:0] actives = {active_q, valid_i || loads};
  wire [STAGES-1:0] plains = {plain_q, !depthwise_i && !loads};
  wire [STAGES-1:0] depthwises = {depthwise_q, depthwise_i};
  wire [FOLD_BITS-1:0] fold = {fold_rows_i[COUNT_BITS-1:0], fold_filters_i, nibble_i, swap_i};
  wire filters = enable_i && filtering_i;

  // verilator lint_off WIDTH
  always @(posedge clk_i)
    if (enable_i) begin  // the last stage falls off the top
      {active_q, plain_q} <= {actives[STAGES-2:0], plains[STAGES-2:0]};
      depthwise_q <= depthwises;
      fold_q <= {fold_q, fold};
      shift_q <= {shift_q, shift_i};
    end
  // verilator lint_on WIDTH

  function [OPERANDS*ACT_BITS-1:0] by_row;
    input [OPERANDS*ACT_BITS-1:0] elements;
    integer k;
    begin
      by_row = elements;
      for (k = 0; k < ROWS; k = k + 1)
        by_row[ACT_BITS*(`SL_FIRST_ROW(k%SEGMENTS)+k/SEGMENTS)+:ACT_BITS] =
            elements[ACT_BITS*k+:ACT_BITS];
    end
  endfunction

  function [ACC_BITS-1:0] widened;
    input [SUM_BITS-1:0] value;
    widened = {{ACC_BITS - SUM_BITS{value[SUM_BITS-1]}}, value};
  endfunction

  reg [(COLS-1)*ACC_BITS-1:0] sums_q;  // of all columns but the last

  wire [SUM_BITS-1:0] last_sum;

  always @* sums_o = {widened(last_sum), sums_q};

  genvar k, r, c, g;
  generate
    // verilator lint_off UNUSED
    for (k = 0; k < STAGES; k = k + 1) begin : g_stage
      wire active = actives[k];
      wire plain = plains[k];
      wire depthwise = depthwises[k];
      wire [COUNT_BITS-1:0] fold_rows;
      wire [1:0] nibble;
      wire fold_filters, swap, buffered;
      wire [ACT_BITS-1:0] pad;
      wire [LINES-1:0] groups;
      wire [TAPS-1:0] taps;
      wire [`SL_PLACE_BITS-1:0] place, place_above;

      if (k == 0) begin : g_input
        assign {fold_rows, fold_filters, nibble, swap} = fold;
        assign {pad, groups, taps} = {pad_i, groups_i, taps_i};
        assign {buffered, place_above, place} = places_i;
      end else begin : g_late
        // Registers of their own cost a simulator nothing while they stand still; slices do.
        reg buffered_q;
        reg [ACT_BITS-1:0] pad_q;
        reg [LINES-1:0] groups_q;
        reg [TAPS-1:0] taps_q;
        reg [`SL_PLACE_BITS-1:0] place_q, place_above_q;

        assign {fold_rows, fold_filters, nibble, swap} = fold_q[FOLD_BITS*(k-1)+:FOLD_BITS];
        assign pad = pad_q;
        assign groups = groups_q;
        assign taps = taps_q;
        assign buffered = buffered_q;
        assign place = place_q;
        assign place_above = place_above_q;

        always @(posedge clk_i)
          if (filters) begin
            pad_q <= g_stage[k-1].pad;
            groups_q <= g_stage[k-1].groups;
            taps_q <= g_stage[k-1].taps;
            buffered_q <= g_stage[k-1].buffered;
            place_q <= g_stage[k-1].place;
            place_above_q <= g_stage[k-1].place_above;
          end
      end
    end
    // verilator lint_on UNUSED

    for (k = 0; k < OPERANDS; k = k + 1) begin : g_operand
      localparam BITS = (OPERANDS - k) * ACT_BITS;

      wire [BITS-1:0] operands;  // from operand k up
      wire [ACT_BITS-1:0] operand = operands[ACT_BITS-1:0];

      if (k == 0 && SEGMENTS == 1) begin : g_input
        assign operands = operands_i;
      end else if (k == 0) begin : g_dealt
        assign operands = depthwise_i ? operands_i : by_row(operands_i);
      end else begin : g_late
        reg [BITS-1:0] operands_q;
        always @(posedge clk_i) if (enable_i) operands_q <= g_operand[k-1].operands[ACT_BITS+:BITS];
        assign operands = operands_q;
      end
    end

    // Group g's pixel is in stage c + g × TAPS. A line buffer delays it by an image row and by TAPS
    // stages, for the next group; so the ring has TAPS places more than the longest row.
    // The pixels that are in one stage share their places, and so a RAM.
    for (k = 0; k < (LINES > 1 ? COLS + (LINES - 2) * TAPS : 0); k = k + 1) begin : g_line
      localparam FIRST = k < COLS ? 0 : (k - COLS) / TAPS + 1;
      localparam STOP = k / TAPS < LINES - 1 ? k / TAPS + 1 : LINES - 1;

      // verilator lint_off UNUSED
      wire [ACT_BITS*STOP-1:0] delayed;  // by group; only those from FIRST on have a column
      // verilator lint_on UNUSED

      if (FIRST > 0) begin : g_past
        assign delayed[ACT_BITS*FIRST-1:0] = 0;
      end

      if (FIRST < STOP) begin : g_ram
        wire [ACT_BITS*STOP-1:ACT_BITS*FIRST] pixels;

        if (STOP == 1) begin : g_live
          assign pixels = g_operand[k].operand;
        end else if (FIRST == 0) begin : g_both
          assign pixels = {g_line[k-TAPS].delayed[ACT_BITS*(STOP-1)-1:0], g_operand[k].operand};
        end else begin : g_buffered
          assign pixels = g_line[k-TAPS].delayed[ACT_BITS*(STOP-1)-1:ACT_BITS*(FIRST-1)];
        end

        systolab_ram #(
            .WIDTH(ACT_BITS * (STOP - FIRST)), .ROWS(`SL_LINE_PLACES), .ROW_BITS(`SL_PLACE_BITS)
        ) line (
            .clk_i(clk_i),
            .write_i(g_stage[k].buffered), .write_row_i(g_stage[k].place),
            .write_lanes_i(1'b1), .write_data_i(pixels),
            .read_i(g_stage[k+TAPS-1].buffered), .read_row_i(g_stage[k+TAPS-1].place_above),
            .read_data_o(delayed[ACT_BITS*STOP-1:ACT_BITS*FIRST])
        );
      end
    end

    for (c = 0; c < COLS; c = c + 1) begin : g_edge
      localparam WAIT = COLS - 1 - c;  // of its sums, for the last column's

      wire [HEADS*(COLS-c)-1:0] weights;  // from column c up
      wire [ROWS-1:0] shift;
      wire [SUM_BITS-1:0] total = g_row[ROWS-1].g_col[c].sum;

      if (c == 0) begin : g_first
        assign {weights, shift} = {weights_i, shift_i};
      end else begin : g_later
        reg [HEADS*(COLS-c)-1:0] weights_q;

        wire moves = SEGMENTS == 1 ? g_edge[c-1].shift[0] : |g_edge[c-1].shift;

        assign weights = weights_q;
        assign shift = shift_q[ROWS*(c-1)+:ROWS];

        always @(posedge clk_i) if (moves) weights_q <= g_edge[c-1].weights[HEADS+:HEADS*(COLS-c)];
      end

      if (WAIT > 1) begin : g_early
        reg [(WAIT-1)*SUM_BITS-1:0] early_q;

        // verilator lint_off WIDTH
        always @(posedge clk_i)
          if (enable_i) begin
            early_q <= {early_q, total};
            sums_q[ACC_BITS*c+:ACC_BITS] <= $signed(early_q[(WAIT-1)*SUM_BITS-1-:SUM_BITS]);
          end
        // verilator lint_on WIDTH
      end else if (WAIT == 1) begin : g_next_to_last
        always @(posedge clk_i) if (enable_i) sums_q[ACC_BITS*c+:ACC_BITS] <= widened(total);
      end else begin : g_last
        assign last_sum = total;
      end

      for (g = 0; g < LINES; g = g + 1) begin : g_group
        wire [ACT_BITS-1:0] pixel;

        if (g == 0) begin : g_live
          assign pixel = g_operand[c].operand;
        end else begin : g_buffered
          assign pixel = g_line[c+(g-1)*TAPS].delayed[ACT_BITS*(g-1)+:ACT_BITS];
        end
      end
    end

    for (r = 0; r < ROWS; r = r + 1) begin : g_row
      localparam SEGMENT = `SL_SEGMENT_OF(r);
      localparam DEPTH = r - `SL_FIRST_ROW(SEGMENT);
      localparam ELEMENT = DEPTH * SEGMENTS + SEGMENT;  // of a Conv's fold
      localparam [COUNT_BITS-1:0] ROW = r;
      localparam ABOVE = (r + ROWS - 1) % ROWS;
      localparam SPARE = r >= LINES * TAPS;
      localparam GROUP = SPARE ? 0 : r / TAPS;

      reg [ACT_BITS-1:0] first_q;

      wire padded = SPARE || !g_stage[r].groups[GROUP] || !g_stage[r].taps[r%TAPS];

      always @(posedge clk_i)
        if (g_stage[r].active)
          first_q <= !g_stage[r].depthwise ? g_operand[r].operand :
                     padded ? g_stage[r].pad : g_edge[0].g_group[GROUP].pixel;

      for (c = 0; c < COLS; c = c + 1) begin : g_col
        localparam K = r + c + 1;
        localparam LEFT = (c + COLS - 1) % COLS;

        // Nets of its own: Yosys's time grows with the square of an array of nets.
        wire [ACT_BITS-1:0] act;
        wire [8:0] shadow;
        wire [SUM_BITS-1:0] sum;
        wire live = SEGMENTS == 1 || g_stage[K].fold_filters ?
            g_stage[K].fold_rows > ROW : g_stage[K].fold_rows > ELEMENT[COUNT_BITS-1:0];

        systolab_cell #(
            .ACT_BITS(ACT_BITS), .SUM_BITS(SUM_BITS), .LATENCY(CELL_LATENCY), .INT4(INT4)
        ) mac (
            .clk_i(clk_i), .active_i(g_stage[K].active), .plain_i(g_stage[K].plain),
            .shift_i(g_edge[c].shift[r]), .swap_i(g_stage[K].swap), .live_i(live),
            .nibble_i(g_stage[K].nibble), .depthwise_i(g_stage[K].depthwise),
            .group_i(!SPARE && g_stage[K].groups[GROUP]), .tap_i(g_stage[K].taps[r%TAPS]),
            .pixel_i(g_edge[(c+1)%COLS].g_group[GROUP].pixel), .pad_i(g_stage[K].pad),
            .act_i(c == 0 ? first_q : g_col[LEFT].act), .act_o(act),
            .shadow_i(DEPTH == 0 ? g_edge[c].weights[9*SEGMENT+:9] : g_row[ABOVE].g_col[c].shadow),
            .shadow_o(shadow),
            .sum_i(r == 0 ? {SUM_BITS{1'b0}} : g_row[ABOVE].g_col[c].sum), .sum_o(sum)
        );
      end
    end
  endgenerate

`ifdef VERILATOR
  wire [9:0] unused_rows = fold_rows_i;
`endif
endmodule
