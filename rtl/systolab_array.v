// The weight-stationary array, with the triangles that skew its inputs and straighten its sums.
// What is at its inputs in cycle t is at cell (r, c) in t + r + c. A vector's sums come out
// together, in cycle t + ROWS + COLS + CELL_LATENCY - 1. Nothing needs a reset: junk runs ahead.
//
// Operands move right and sums down. Weights shift down the shadows: a fold's line k moves rows 0
// to k, so a load may begin with the swap of the fold before, and follows that swap down.
//
// For depthwise filters, column c takes operand c. Its rows form LINES groups of TAPS; all cells of
// group g multiply the pixel of g image rows before, so a sum meets consecutive pixels on its way.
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
  localparam SUM_BITS = ACT_BITS + 8 + $clog2(ROWS);  // a weight is within ±255
  localparam LOADING = ROWS + 8;

  // Stage k of each is k cycles late.
  wire [                 14:0] control [0:DIAGONALS-1];
  wire [OPERANDS*ACT_BITS-1:0] operands[ 0:OPERANDS-1];  // operand k is lowest
  wire [           8*COLS-1:0] weights [     0:COLS-1];  // weight k is lowest
  wire [          LOADING-1:0] loading [     0:COLS-1];
  wire [                  7:0] pixel   [       0:COLS];
  wire [    COLS*ACC_BITS-1:0] sums    [       0:COLS];  // column k - 1 is highest

  wire valid[0:DIAGONALS-1], depthwise[0:DIAGONALS-1], swap[0:DIAGONALS-1];
  wire [1:0] nibble[0:DIAGONALS-1];
  wire [9:0] fold_rows[0:DIAGONALS-1];

  // Into cell (r, c), at r × COLS + c. Acts are at r + c × ROWS.
  wire [ACT_BITS-1:0] act   [0:ROWS*(COLS+1)-1];
  wire [         8:0] shadow[0:(ROWS+1)*COLS-1];
  wire [SUM_BITS-1:0] sum   [0:(ROWS+1)*COLS-1];
  wire [ACT_BITS-1:0] stream[0:(LINES+1)*COLS-1];  // of group g, at g × COLS + c

  reg [15*DIAGONALS-1:0] control_q;
  reg [LOADING*COLS-1:0] loading_q;
  reg [8*COLS-1:0] pixel_q;

  always @(posedge clk_i)
    if (enable_i) begin
      control_q <= {control_q[15*(DIAGONALS-1)-1:0], control[0]};
      loading_q <= {loading_q[LOADING*(COLS-1)-1:0], loading[0]};
      pixel_q   <= {pixel_q[8*(COLS-1)-1:0], pixel[0]};
    end

  assign control[0] = {fold_rows_i, nibble_i, swap_i, depthwise_i, valid_i};
  assign operands[0] = operands_i;
  assign weights[0] = weights_i;
  assign loading[0] = {weight_zp_i, shift_i};
  assign pixel[0] = {next_pixel_i, next_recall_i, next_place_i};
  assign sums[0] = 0;
  assign sums_o = sums[COLS];

  genvar k, r, c, g;
  generate
    for (k = 0; k < DIAGONALS; k = k + 1) begin : g_diagonal
      assign {fold_rows[k], nibble[k], swap[k], depthwise[k], valid[k]} = control[k];
      if (k > 0) begin : g_stage
        assign control[k] = control_q[15*(k-1)+:15];
      end
    end

    for (k = 1; k < OPERANDS; k = k + 1) begin : g_operand
      reg [OPERANDS*ACT_BITS-1:0] operands_q;
      always @(posedge clk_i) if (enable_i) operands_q <= operands[k-1] >> ACT_BITS;
      assign operands[k] = operands_q;
    end

    for (c = 1; c < COLS; c = c + 1) begin : g_weight
      reg [8*COLS-1:0] weights_q;
      wire moves = loading[c-1][0];
      always @(posedge clk_i) if (moves) weights_q <= weights[c-1] >> 8;
      assign weights[c] = weights_q;
      assign loading[c] = loading_q[LOADING*(c-1)+:LOADING];
    end

    for (c = 0; c < COLS; c = c + 1) begin : g_edge
      reg [COLS*ACC_BITS-1:0] sums_q;

      wire [7:0] weight = weights[c][7:0];
      wire [7:0] zero_point = loading[c][ROWS+:8];
      wire [SUM_BITS-1:0] total = sum[ROWS*COLS+c];
      wire [ACC_BITS-1:0] wide = {{ACC_BITS - SUM_BITS{total[SUM_BITS-1]}}, total};

      always @(posedge clk_i) if (enable_i) sums_q <= {wide, sums[c][COLS*ACC_BITS-1:ACC_BITS]};

      assign pixel[c+1] = pixel_q[8*c+:8];
      assign sums[c+1] = sums_q;
      assign shadow[c] = {weight[7], weight} - {zero_point[7], zero_point};
      assign sum[c] = 0;
      assign stream[c] = operands[c][ACT_BITS-1:0];
      assign stream[LINES*COLS+c] = 0;

      if (LINES > 1) begin : g_lines
        wire [(LINES-1)*ACT_BITS-1:0] older;

        systolab_lines #(.ACT_BITS(ACT_BITS), .TAPS(TAPS), .LINES(LINES)) lines (
            .clk_i(clk_i), .enable_i(filtering_i),
            .next_recall_i(pixel[c][6]), .next_place_i(pixel[c][5:0]),
            .valid_i(pixel[c+1][7]), .recall_i(pixel[c+1][6]), .place_i(pixel[c+1][5:0]),
            .pixel_i(operands[c][ACT_BITS-1:0]), .older_o(older)
        );

        for (g = 1; g < LINES; g = g + 1) begin : g_group
          assign stream[g*COLS+c] = older[(g-1)*ACT_BITS+:ACT_BITS];
        end
      end
    end

    for (r = 0; r < ROWS; r = r + 1) begin : g_row
      localparam [9:0] ROW = r;
      localparam GROUP = r < LINES * TAPS ? r / TAPS : LINES;

      assign act[r] = operands[r][ACT_BITS-1:0];

      for (c = 0; c < COLS; c = c + 1) begin : g_col
        systolab_cell #(
            .ACT_BITS(ACT_BITS), .SUM_BITS(SUM_BITS), .LATENCY(CELL_LATENCY), .INT4(INT4)
        ) mac (
            .clk_i(clk_i),
            .shift_i(loading[c][r]), .shadow_i(shadow[r*COLS+c]), .shadow_o(shadow[(r+1)*COLS+c]),
            .swap_i(swap[r+c]), .live_i(fold_rows[r+c] > ROW), .nibble_i(nibble[r+c]),
            .valid_i(valid[r+c]), .depthwise_i(depthwise[r+c]), .pixel_i(stream[GROUP*COLS+c]),
            .act_i(act[r+c*ROWS]), .act_o(act[r+(c+1)*ROWS]),
            .sum_i(sum[r*COLS+c]), .sum_o(sum[(r+1)*COLS+c])
        );
      end
    end
  endgenerate

  wire [LOADING+15:0] unused_ends = {
    filtering_i, control_q[15*DIAGONALS-1-:15], loading_q[LOADING*COLS-1-:LOADING]
  };
endmodule
