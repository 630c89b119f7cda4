// Puts a vector of sums in an accumulator row, alone or combined with what the row holds.
// A row may come again at once: the last two results are forwarded past the RAM.
//   cycle   0                1                2
//           valid_i, read_o  sums_i, data_i   write_o, end_o
module systolab_combine #(
    parameter COLS = 4,
    parameter ACC_BITS = 32
) (
    input  wire                     clk_i,
    input  wire                     clear_i,
    input  wire                     valid_i,
    input  wire [             15:0] row_i,
    input  wire                     combine_i,
    input  wire                     pool_i,     // takes `pooled_i` in place of `sums_i`
    input  wire                     maximum_i,
    input  wire                     end_i,
    input  wire [COLS*ACC_BITS-1:0] sums_i,
    input  wire [COLS*ACC_BITS-1:0] pooled_i,
    output wire                     read_o,
    input  wire [COLS*ACC_BITS-1:0] data_i,
    output reg                      write_o,
    output reg  [             15:0] write_row_o,
    output reg  [COLS*ACC_BITS-1:0] write_data_o,
    output reg                      end_o
);
  reg valid_q, end_q, combine_q, pool_q, maximum_q, from_last_q, from_written_q;
  reg [15:0] row_q;
  reg [COLS*ACC_BITS-1:0] written_q;

  assign read_o = valid_i && combine_i;

  function [COLS*ACC_BITS-1:0] combined;
    input [COLS*ACC_BITS-1:0] held;
    input [COLS*ACC_BITS-1:0] fresh;
    integer i;
    if (!combine_q) combined = fresh;
    else if (!maximum_q)
      for (i = 0; i < COLS * ACC_BITS; i = i + ACC_BITS)
        combined[i+:ACC_BITS] = held[i+:ACC_BITS] + fresh[i+:ACC_BITS];
    else
      for (i = 0; i < COLS * ACC_BITS; i = i + ACC_BITS)
        combined[i+:ACC_BITS] = $signed(held[i+:ACC_BITS]) > $signed(fresh[i+:ACC_BITS]) ?
            held[i+:ACC_BITS] : fresh[i+:ACC_BITS];
  endfunction

  always @(posedge clk_i) begin
    {valid_q, end_q, write_o, end_o} <= clear_i ? 4'd0 : {valid_i, end_i, valid_q, end_q};
    if (valid_i) begin
      {row_q, combine_q, pool_q, maximum_q} <= {row_i, combine_i, pool_i, maximum_i};
      from_last_q <= valid_q && row_q == row_i;
      from_written_q <= write_o && write_row_o == row_i;
    end
    if (valid_q) begin
      write_row_o <= row_q;
      write_data_o <= combined(
          from_last_q ? write_data_o : from_written_q ? written_q : data_i,
          pool_q ? pooled_i : sums_i
      );
    end
    if (write_o) written_q <= write_data_o;
  end
endmodule
