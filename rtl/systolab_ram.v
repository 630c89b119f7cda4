// A synchronous RAM with one read and one write port: the only module to swap for a macro.
// A read gives its row in the next cycle, and holds it. Lanes that are written in the cycle of the
// read may give anything, so a macro needs no bypass; on Icarus they give X.
module systolab_ram #(
    parameter WIDTH = 8,
    parameter LANES = 1,  // parts of a row that can be written alone
    parameter ROWS = 4,
    parameter ROW_BITS = 2  // may be more than ROWS needs
) (
    input  wire                clk_i,
    input  wire                write_i,
    input  wire [ROW_BITS-1:0] write_row_i,
    input  wire [   LANES-1:0] write_lanes_i,
    input  wire [   WIDTH-1:0] write_data_i,
    input  wire                read_i,
    input  wire [ROW_BITS-1:0] read_row_i,
    output reg  [   WIDTH-1:0] read_data_o
);
  localparam LANE = WIDTH / LANES;
  localparam NEEDED = ROWS > 1 ? $clog2(ROWS) : 1;

  reg [WIDTH-1:0] memory[0:ROWS-1];

  // Synthesis turns this feedback into write enables; simulators run it faster than a write a lane.
  function [WIDTH-1:0] merged;
    input [WIDTH-1:0] old;
    input [WIDTH-1:0] fresh;
    integer lane;
    begin
      merged = old;
      for (lane = 0; lane < LANES; lane = lane + 1)
        if (write_lanes_i[lane]) merged[lane*LANE+:LANE] = fresh[lane*LANE+:LANE];
    end
  endfunction

  wire [NEEDED-1:0] write_row = write_row_i[NEEDED-1:0];
  wire [NEEDED-1:0] read_row = read_row_i[NEEDED-1:0];
  wire used = write_i || read_i;

  always @(posedge clk_i)
    if (used) begin
      if (LANES > 1) begin
        if (write_i) memory[write_row] <= merged(memory[write_row], write_data_i);
      end else if (write_i && write_lanes_i[0]) memory[write_row] <= write_data_i;
      if (read_i) read_data_o <= memory[read_row];
`ifdef __ICARUS__
      if (write_i)
        if (read_i && read_row == write_row) read_data_o <= merged(memory[read_row], {WIDTH{1'bx}});
`endif
    end

`ifdef VERILATOR
  wire [2*ROW_BITS-1:0] unused_rows = {write_row_i, read_row_i};
`endif
endmodule
