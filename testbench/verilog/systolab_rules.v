// Watches both AXI interfaces, and keeps the first rule that the accelerator breaks until the next
// reset. The bench is ready for whatever it offers, so no valid ever waits here: the `axi` suite
// checks the rules of waiting. A cycle with nothing on either bus costs one test.
module systolab_rules #(
    parameter BUS_BYTES = 16
) (
    input wire        clk_i,
    input wire        rst_i,
    input wire        irq_i,
    input wire [47:0] cycle_i,

    input wire [         31:0] araddr_i,
    input wire [          7:0] arlen_i,
    input wire [          2:0] arsize_i,
    input wire [          1:0] arburst_i,
    input wire                 arvalid_i,
    input wire [         31:0] awaddr_i,
    input wire [          7:0] awlen_i,
    input wire [          2:0] awsize_i,
    input wire [          1:0] awburst_i,
    input wire                 awvalid_i,
    input wire [BUS_BYTES-1:0] wstrb_i,
    input wire                 wlast_i,
    input wire                 wvalid_i,
    input wire                 read_ends_i,   // a burst's last beat is taken
    input wire                 write_ends_i,  // a response is

    input wire       lite_ar_i,  // these three are handshakes
    input wire       lite_aw_i,
    input wire       lite_w_i,
    input wire       lite_rvalid_i,
    input wire [1:0] lite_rresp_i,
    input wire       lite_bvalid_i,
    input wire [1:0] lite_bresp_i,

    output reg            broken_o,
    output reg [    47:0] cycle_o,
    output reg [8*80-1:0] rule_o     // as text
);
  localparam [2:0] SIZE = $clog2(BUS_BYTES);
  localparam [1:0] INCR = 2'b01, RESERVED = 2'b11, OKAY = 2'b00;

  // Writes' addresses and beats, of which either may come first. The queues are the memory's size.
  reg [7:0] more_beats[0:511];
  reg [BUS_BYTES-1:0] first_lanes[0:511];
  reg [BUS_BYTES:0] beats[0:4095];
  reg [8:0] burst_in, burst_out;
  reg [11:0] beat_in, beat_out;
  reg [7:0] beat;  // its place in its burst
  reg [15:0] unfinished, lite_reads, lite_addresses, lite_words;  // not answered yet
  reg was_reset = 0, found = 0;

  initial {broken_o, rule_o} = 0;

  // Not a task: Verilator would clear each call's wide argument in every cycle.
  `define SL_BROKE(rule) \
    begin \
      if (!found) begin \
        rule_o = rule; \
        {broken_o, cycle_o} <= {1'b1, ^cycle_i === 1'bx ? 48'd0 : cycle_i}; \
      end \
      found = 1; \
    end

  // An X in an address or a length is left to the bench, which names it as one.
  task request(input writes, input [11:0] address, input [7:0] more, input [2:0] size,
               input [1:0] kind);
    begin
      unfinished = unfinished + 1;
      if (kind === RESERVED)
        `SL_BROKE(writes ? "awburst has the reserved value" : "arburst has the reserved value")
      else if (kind !== INCR)
        `SL_BROKE(writes ? "awburst must be INCR: the memory takes no other burst"
                         : "arburst must be INCR: the memory takes no other burst")
      else if (size > SIZE)
        `SL_BROKE(writes ? "awsize is wider than the bus" : "arsize is wider than the bus")
      else if (size !== SIZE)
        `SL_BROKE(writes ? "awsize must be the bus's width: the memory takes only whole beats"
                         : "arsize must be the bus's width: the memory gives only whole beats")
      else if (address / BUS_BYTES + more >= 4096 / BUS_BYTES)
        `SL_BROKE(writes ? "a write burst crosses 4 KiB (awaddr, awlen)"
                         : "a read burst crosses 4 KiB (araddr, arlen)")
    end
  endtask

  wire writing = awvalid_i || wvalid_i;
  wire lite = lite_ar_i || lite_aw_i || lite_w_i || lite_rvalid_i || lite_bvalid_i;
  wire eventful = rst_i || was_reset || irq_i || arvalid_i || writing || read_ends_i ||
                  write_ends_i || lite;

  reg [BUS_BYTES-1:0] strobes;
  reg last;

  always @(posedge clk_i)
    if (eventful) begin
      // A synchronous reset has until its second edge to lower each valid.
      if (was_reset) begin
        if (arvalid_i) `SL_BROKE("arvalid is high during the reset, or as it ends")
        if (awvalid_i) `SL_BROKE("awvalid is high during the reset, or as it ends")
        if (wvalid_i) `SL_BROKE("wvalid is high during the reset, or as it ends")
        if (lite_rvalid_i) `SL_BROKE("s_axil_rvalid is high during the reset, or as it ends")
        if (lite_bvalid_i) `SL_BROKE("s_axil_bvalid is high during the reset, or as it ends")
      end else if (rst_i) begin
        found = 0;
        rule_o = 0;
        broken_o <= 0;
      end
      was_reset <= rst_i;

      if (rst_i) begin
        {burst_in, burst_out, beat_in, beat_out, beat} = 0;
        {unfinished, lite_reads, lite_addresses, lite_words} = 0;
      end else begin
        if (arvalid_i) request(0, araddr_i[11:0], arlen_i, arsize_i, arburst_i);
        if (writing) begin
          if (awvalid_i) begin
            request(1, awaddr_i[11:0], awlen_i, awsize_i, awburst_i);
            more_beats[burst_in] = awlen_i;
            first_lanes[burst_in] = {BUS_BYTES{1'b1}} << awaddr_i % BUS_BYTES;
            burst_in = burst_in + 1;
          end
          if (wvalid_i) begin
            beats[beat_in] = {wlast_i, wstrb_i};
            beat_in = beat_in + 1;
          end
          while (beat_out != beat_in && burst_out != burst_in) begin
            {last, strobes} = beats[beat_out];
            if (last != (beat == more_beats[burst_out]))
              `SL_BROKE("wlast must mark just the last beat that awlen announced")
            if (beat == 0)
              if ((strobes & ~first_lanes[burst_out]) != 0)
                `SL_BROKE("wstrb is outside the transfer: it marks a byte below awaddr")
            beat_out = beat_out + 1;
            beat = last ? 0 : beat + 1;
            if (last) burst_out = burst_out + 1;
          end
        end
        if (irq_i)
          if (unfinished != 0 || beat_out != beat_in)
            `SL_BROKE("the interrupt came with a burst in flight")
        if (read_ends_i || write_ends_i) unfinished = unfinished - read_ends_i - write_ends_i;

        if (lite) begin
          if (lite_rvalid_i) begin
            if (lite_reads == 0) `SL_BROKE("s_axil_rvalid rose before a read's address was taken")
            if (lite_rresp_i !== OKAY) `SL_BROKE("s_axil_rresp must be OKAY")
          end
          if (lite_bvalid_i) begin
            if (lite_addresses == 0 || lite_words == 0)
              `SL_BROKE("s_axil_bvalid rose before a write's address and data were taken")
            if (lite_bresp_i !== OKAY) `SL_BROKE("s_axil_bresp must be OKAY")
          end
          lite_reads = lite_reads + lite_ar_i - lite_rvalid_i;
          lite_addresses = lite_addresses + lite_aw_i - lite_bvalid_i;
          lite_words = lite_words + lite_w_i - lite_bvalid_i;
        end
      end
    end
  `undef SL_BROKE
endmodule
