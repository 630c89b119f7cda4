// LANES dot products at a time. Takes one input value, and a weight for each lane, in each cycle.
// After the last it is not ready for LANES cycles, while the sums leave one by one.
//   cycle    0  1  2  3  4     (LANES = 2)
//   x_i      a  b  .  .  c
//   last_i   0  1  .  .  0
//   ready_o  1  1  0  0  1
//   sum_o    .  .  S0 S1 .
module dot_engine #(
    parameter LANES = 4
) (
    input  wire                clk_i,
    input  wire                rst_i,
    input  wire                valid_i,
    output wire                ready_o,
    input  wire                first_i,  // the sums start from bias_i
    input  wire                last_i,
    input  wire signed [8:0]   x_i,      // less its zero point
    input  wire [8*LANES-1:0]  weights_i,
    input  wire [32*LANES-1:0] bias_i,
    output wire                valid_o,
    output wire [31:0]         sum_o
);
  reg [15:0] left_q;  // sums that have yet to leave
  wire signed [31:0] sums[0:LANES];

  assign ready_o = left_q == 16'd0;
  assign valid_o = ~ready_o;
  assign sum_o = sums[0];
  assign sums[LANES] = 32'sd0;

  always @(posedge clk_i) begin
    if (rst_i) left_q <= 16'd0;
    else if (valid_o) left_q <= left_q - 16'd1;
    else if (valid_i && last_i) left_q <= LANES[15:0];
  end

  genvar lane;
  generate
    for (lane = 0; lane < LANES; lane = lane + 1) begin : g_lane
      reg signed [31:0] sum_q;
      wire signed [7:0] weight = weights_i[8*lane+:8];
      wire signed [31:0] start = first_i ? bias_i[32*lane+:32] : sum_q;

      assign sums[lane] = sum_q;

      always @(posedge clk_i) begin
        if (valid_o) sum_q <= sums[lane+1];
        else if (valid_i) sum_q <= start + x_i * weight;
      end
    end
  endgenerate
endmodule
