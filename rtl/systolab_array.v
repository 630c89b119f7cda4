// The weight-stationary array, with the triangles that skew its inputs and straighten its sums.
// What is at its inputs in cycle t is at cell (r, c) in t + r + c. A vector's sums come out
// together, in cycle t + ROWS + COLS + CELL_LATENCY - 1. Nothing needs a reset: junk runs ahead.
//
// Operands move right and sums down. Weights shift down the shadows: a fold's line k moves rows 0
// to k, so a load may begin with the swap of the fold before, and follows that swap down.
// A fold's lines come in consecutive cycles.
//
// For depthwise filters, column c takes operand c. Its rows form LINES groups of TAPS; all cells of
// group g multiply the pixel of g image rows before, so a sum meets consecutive pixels on its way.
// A cell gets its pixel as it gets any operand: from the register of the cell to its left.
module systolab_array #(
    parameter ROWS = 4,
    parameter COLS = 4,
    parameter OPERANDS = 4,  // the greater of ROWS and COLS
    parameter TAPS = 3,
    parameter LINES = 1,
    parameter ACT_BITS = 8,
    parameter ACC_BITS = 32,
    parameter CELL_LATENCY = 1,
    parameter INT4 = 0
) (
    input  wire                         clk_i,
    input  wire                         enable_i,      // anything is on its way through
    input  wire                         filtering_i,   // a depthwise pixel is
    input  wire [             ROWS-1:0] shift_i,       // the rows whose shadows move
    input  wire [           8*COLS-1:0] weights_i,
    input  wire [                  7:0] weight_zp_i,
    input  wire                         swap_i,        // a cycle before a fold's first vector
    input  wire [                  9:0] fold_rows_i,   // with a swap
    input  wire [                  1:0] nibble_i,      // with a swap
    input  wire                         valid_i,       // the vector starts a sum
    input  wire                         depthwise_i,
    input  wire [OPERANDS*ACT_BITS-1:0] operands_i,
    input  wire                         next_pixel_i,  // these three a cycle before their pixel
    input  wire                         next_recall_i,
    input  wire [                  5:0] next_place_i,
    output wire [    COLS*ACC_BITS-1:0] sums_o
);
  localparam DIAGONALS = ROWS + COLS - 1;
  localparam SUM_BITS = ACT_BITS + 8 + $clog2(ROWS);  // a weight is within 255 of 0
  localparam GROUPS = ROWS > LINES * TAPS ? LINES + 1 : LINES;  // with any rows that are left over

  // Control. Stage k of each is k cycles late, for diagonal k or for column k.
  reg [DIAGONALS-2:0] active_q, plain_q, depthwise_q;
  reg [13*(DIAGONALS-1)-1:0] fold_q;
  reg [(ROWS+8)*COLS-1:0] load_q;
  reg [8*COLS-1:0] pixel_q;

  wire loads = swap_i || shift_i[0];  // it passes a cell in all cycles in which that cell shifts
  wire [DIAGONALS-1:0] actives = {active_q, valid_i || loads};
  wire [DIAGONALS-1:0] plains = {plain_q, !depthwise_i && !loads};
  wire [DIAGONALS-1:0] depthwises = {depthwise_q, depthwise_i};
  wire [12:0] fold = {fold_rows_i, nibble_i, swap_i};
  wire [ROWS+7:0] load = {weight_zp_i, shift_i};
  wire [7:0] pixel = {next_pixel_i, next_recall_i, next_place_i};

  always @(posedge clk_i)
    if (enable_i) begin
      active_q <= actives[DIAGONALS-2:0];
      plain_q <= plains[DIAGONALS-2:0];
      depthwise_q <= depthwises[DIAGONALS-2:0];
      fold_q <= {fold_q[13*(DIAGONALS-2)-1:0], fold};
      load_q <= {load_q[(ROWS+8)*(COLS-1)-1:0], load};
      pixel_q <= {pixel_q[8*(COLS-1)-1:0], pixel};
    end

  // At r * COLS + c: the act out of cell (r, c), and the shadow and the sum into it.
  wire [ACT_BITS-1:0] act   [    0:ROWS*COLS-1];
  wire [         8:0] shadow[0:(ROWS+1)*COLS-1];
  wire [SUM_BITS-1:0] sum   [0:(ROWS+1)*COLS-1];

  genvar k, r, c, g;
  generate
    for (k = 0; k < DIAGONALS; k = k + 1) begin : g_diagonal
      wire active = actives[k];
      wire plain = plains[k];
      wire depthwise = depthwises[k];
      wire [9:0] fold_rows;
      wire [1:0] nibble;
      wire swap;

      if (k == 0) begin : g_input
        assign {fold_rows, nibble, swap} = fold;
      end else begin : g_late
        assign {fold_rows, nibble, swap} = fold_q[13*(k-1)+:13];
      end
    end

    for (k = 0; k < OPERANDS; k = k + 1) begin : g_operand
      localparam BITS = (OPERANDS - k) * ACT_BITS;

      // verilator lint_off UNUSED
      wire [BITS-1:0] operands;  // from operand k up; that one is idle if there is no row k
      // verilator lint_on UNUSED

      if (k == 0) begin : g_input
        assign operands = operands_i;
      end else begin : g_late
        reg [BITS-1:0] operands_q;
        always @(posedge clk_i) if (enable_i) operands_q <= g_operand[k-1].operands[ACT_BITS+:BITS];
        assign operands = operands_q;
      end
    end

    for (c = 0; c < COLS; c = c + 1) begin : g_edge
      reg [(c+1)*ACC_BITS-1:0] sums_q;  // up to column c

      wire [8*(COLS-c)-1:0] weights;  // from weight c up
      wire [ROWS-1:0] shift;
      wire [7:0] zero_point;
      wire [ACT_BITS-1:0] live_pixel;
      wire [SUM_BITS-1:0] total = sum[ROWS*COLS+c];
      wire [ACC_BITS-1:0] wide = {{ACC_BITS - SUM_BITS{total[SUM_BITS-1]}}, total};

      assign shadow[c] = {weights[7], weights[7:0]} - {zero_point[7], zero_point};
      assign sum[c] = 0;

      if (c == 0) begin : g_first
        assign {zero_point, shift} = load;
        assign weights = weights_i;
        assign live_pixel = operands_i[ACT_BITS-1:0];

        always @(posedge clk_i) if (enable_i) sums_q <= wide;
      end else begin : g_later
        reg [8*(COLS-c)-1:0] weights_q;

        wire moves = g_edge[c-1].shift[0];

        assign {zero_point, shift} = load_q[(ROWS+8)*(c-1)+:ROWS+8];
        assign weights = weights_q;
        assign live_pixel = g_operand[c-1].operands[ACT_BITS+:ACT_BITS];

        always @(posedge clk_i)
          if (enable_i) begin
            sums_q <= {wide, g_edge[c-1].sums_q};
            if (moves) weights_q <= g_edge[c-1].weights[8+:8*(COLS-c)];
          end
      end

      if (LINES > 1) begin : g_lines
        localparam EARLY = c > 0 ? 1 : 0;

        wire [6:0] next_pixel = c == 0 ? pixel[6:0] : pixel_q[8*(c-EARLY)+:7];
        wire [(LINES-1)*ACT_BITS-1:0] older;

        systolab_lines #(.ACT_BITS(ACT_BITS), .TAPS(TAPS), .LINES(LINES), .EARLY(EARLY)) lines (
            .clk_i(clk_i), .enable_i(filtering_i),
            .next_recall_i(next_pixel[6]), .next_place_i(next_pixel[5:0]),
            .valid_i(pixel_q[8*c+7]), .recall_i(pixel_q[8*c+6]), .place_i(pixel_q[8*c+:6]),
            .pixel_i(g_operand[c].operands[ACT_BITS-1:0]), .older_o(older)
        );
      end

      // Each group's pixel: for column 0 as it is multiplied, for the others a cycle before.
      for (g = 0; g < GROUPS; g = g + 1) begin : g_group
        wire [ACT_BITS-1:0] stream;

        if (g == 0) begin : g_live
          assign stream = live_pixel;
        end else if (g < LINES) begin : g_older
          assign stream = g_lines.older[(g-1)*ACT_BITS+:ACT_BITS];
        end else begin : g_spare
          assign stream = 0;
        end
      end
    end

    for (r = 0; r < ROWS; r = r + 1) begin : g_row
      localparam [9:0] ROW = r;
      localparam GROUP = r < LINES * TAPS ? r / TAPS : LINES;

      wire [ACT_BITS-1:0] first = g_diagonal[r].depthwise ? g_edge[0].g_group[GROUP].stream
                                                          : g_operand[r].operands[ACT_BITS-1:0];

      for (c = 0; c < COLS; c = c + 1) begin : g_col
        systolab_cell #(
            .ACT_BITS(ACT_BITS), .SUM_BITS(SUM_BITS), .LATENCY(CELL_LATENCY), .INT4(INT4)
        ) mac (
            .clk_i(clk_i), .active_i(g_diagonal[r+c].active), .plain_i(g_diagonal[r+c].plain),
            .shift_i(g_edge[c].shift[r]), .swap_i(g_diagonal[r+c].swap),
            .live_i(g_diagonal[r+c].fold_rows > ROW), .nibble_i(g_diagonal[r+c].nibble),
            .depthwise_i(g_diagonal[r+c].depthwise),
            .pixel_i(g_edge[(c+1)%COLS].g_group[GROUP].stream),
            .act_i(c == 0 ? first : act[r*COLS+(c+COLS-1)%COLS]), .act_o(act[r*COLS+c]),
            .shadow_i(shadow[r*COLS+c]), .shadow_o(shadow[(r+1)*COLS+c]),
            .sum_i(sum[r*COLS+c]), .sum_o(sum[(r+1)*COLS+c])
        );
      end
    end
  endgenerate

  assign sums_o = g_edge[COLS-1].sums_q;

`ifdef VERILATOR
  wire [ROWS+16:0] unused_ends = {
    filtering_i, pixel_q[8*COLS-1-:8], load_q[(ROWS+8)*COLS-1-:ROWS+8]
  };
`endif
endmodule
