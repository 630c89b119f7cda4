// Gathers a Pool's vector from its words, each element widened to a sum. Latency 1.
module systolab_widen #(
    parameter COLS = 4,
    parameter WORD = 4,
    parameter ACC_BITS = 32,
    parameter INT16 = 0
) (
    input  wire                     clk_i,
    input  wire                     valid_i,
    input  wire [              1:0] element_i,
    input  wire [              2:0] place_i,    // of the word in its vector
    input  wire [       8*WORD-1:0] word_i,
    output reg  [COLS*ACC_BITS-1:0] vector_o
);
  localparam BITS = 8 * WORD;
  localparam WORD_BITS = $clog2(WORD);

  // Whether the word holds this byte of the vector.
  function holds;
    input [31:0] offset;
    holds = offset >> WORD_BITS == {29'd0, place_i};
  endfunction

  function [COLS*ACC_BITS-1:0] gathered;
    input [COLS*ACC_BITS-1:0] earlier;
    integer c;
    reg [ACC_BITS-1:0] value;
    for (c = 0; c < COLS; c = c + 1) begin
      value = earlier[c*ACC_BITS+:ACC_BITS];
      if (element_i == 2'd0) value = {{ACC_BITS - 8{word_i[8*c+7]}}, word_i[8*c+:8]};
      else if (element_i == 2'd1 && INT16 != 0)
        value = {{ACC_BITS - 16{word_i[16*c%BITS+15]}}, word_i[16*c%BITS+:16]};
      else if (element_i == 2'd2 && holds(4 * c))
        value = {{ACC_BITS - 31{word_i[32*c%BITS+31]}}, word_i[32*c%BITS+:31]};
      else if (element_i == 2'd3 && INT16 != 0) begin  // in two parts: a word may be 4 bytes
        if (holds(8 * c)) value[31:0] = word_i[64*c%BITS+:32];
        if (holds(8 * c + 4)) value[ACC_BITS-1-:16] = word_i[(64*c+32)%BITS+:16];
      end
      gathered[c*ACC_BITS+:ACC_BITS] = value;
    end
  endfunction

  always @(posedge clk_i) if (valid_i) vector_o <= gathered(vector_o);
endmodule
