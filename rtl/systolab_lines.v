`include "systolab.vh"

// One column's line buffer for depthwise filters. With each pixel it gives those at the same place
// in the LINES - 1 rows before; that of g rows before comes g × TAPS cycles late, when the sum
// reaches its cells. A place may not come in two cycles running.
module systolab_lines #(
    parameter ACT_BITS = 8,
    parameter TAPS = 3,
    parameter LINES = 2,
    parameter EARLY = 0  // 1 gives them all a cycle sooner
) (
    input  wire                          clk_i,
    input  wire                          enable_i,
    input  wire                          next_recall_i,  // a cycle ahead of the two below
    input  wire [                   5:0] next_place_i,
    input  wire                          recall_i,       // else the rows before are 0
    input  wire [                   5:0] place_i,
    input  wire                          valid_i,
    input  wire [          ACT_BITS-1:0] pixel_i,
    output wire [(LINES-1)*ACT_BITS-1:0] older_o
);
  localparam WIDTH = (LINES - 1) * ACT_BITS;
  localparam DEPTH = (LINES - 1) * TAPS;

  reg [DEPTH*WIDTH-1:0] late_q;  // synthesis keeps the triangle that is read

  wire [WIDTH-1:0] stored;
  wire [WIDTH-1:0] older = recall_i ? stored : 0;
  wire [WIDTH+ACT_BITS-1:0] column = {older, pixel_i};

  systolab_ram #(.WIDTH(WIDTH), .ROWS(`SL_LINE_PIXELS), .ROW_BITS(6)) ram (
      .clk_i(clk_i),
      .write_i(valid_i), .write_row_i(place_i), .write_lanes_i(1'b1),
      .write_data_i(column[WIDTH-1:0]),
      .read_i(next_recall_i), .read_row_i(next_place_i), .read_data_o(stored)
  );

  always @(posedge clk_i) if (enable_i) late_q <= {late_q[(DEPTH-1)*WIDTH-1:0], older};

  genvar g;
  generate
    for (g = 1; g < LINES; g = g + 1) begin : g_line
      assign older_o[(g-1)*ACT_BITS+:ACT_BITS] =
          late_q[(g*TAPS-1-EARLY)*WIDTH+(g-1)*ACT_BITS+:ACT_BITS];
    end
  endgenerate

`ifdef VERILATOR
  wire [WIDTH+ACT_BITS-1:0] unused_oldest = {
    column[WIDTH+:ACT_BITS], late_q[DEPTH*WIDTH-1-:WIDTH]
  };
`endif
endmodule
