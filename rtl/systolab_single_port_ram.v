// A synchronous RAM with one port, for what is never read and written in one cycle. Like
// systolab_ram, it is there to be swapped for a macro. A read gives its row in the next cycle, and
// holds it.
module systolab_single_port_ram #(
    parameter WIDTH = 8,
    parameter ROW_BITS = 2
) (
    input  wire                clk_i,
    input  wire                write_i,
    input  wire                read_i,
    input  wire [ROW_BITS-1:0] row_i,
    input  wire [   WIDTH-1:0] write_data_i,
    output reg  [   WIDTH-1:0] read_data_o
);
  reg [WIDTH-1:0] memory[0:(1<<ROW_BITS)-1];

  wire used = write_i || read_i;

  always @(posedge clk_i)
    if (used) begin
      if (write_i) memory[row_i] <= write_data_i;
      else read_data_o <= memory[row_i];
    end
endmodule
