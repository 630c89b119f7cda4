// Follows a burst beat by beat, and says which lanes of this beat go with which bytes on chip.
module systolab_beats #(
    parameter BUS_BYTES = 4
) (
    input  wire        clk_i,
    input  wire        rst_i,
    input  wire [23:0] local_i,       // the burst, as systolab_bursts gave it
    input  wire [ 6:0] first_lane_i,
    input  wire [ 6:0] last_lane_i,
    input  wire        beat_i,
    input  wire        last_i,        // of the burst
    output wire [23:0] address_o,
    output wire [ 9:0] lane_o,
    output wire [ 9:0] bytes_o
);
  reg first_q;
  reg [23:0] address_q;

  assign address_o = first_q ? local_i : address_q;
  assign lane_o = first_q ? {3'd0, first_lane_i} : 10'd0;
  assign bytes_o = (last_i ? {3'd0, last_lane_i} + 10'd1 : BUS_BYTES[9:0]) - lane_o;

  always @(posedge clk_i)
    if (rst_i) first_q <= 1'b1;
    else if (beat_i) {first_q, address_q} <= {last_i, address_o + {14'd0, bytes_o}};
endmodule
