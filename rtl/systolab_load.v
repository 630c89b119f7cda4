`include "systolab.vh"

// The load unit. It asks the reader for bursts, and writes each beat as it is handed back, so the
// next load can ask while this one's beats still come. A load ends with the write of its last beat.
module systolab_load #(
    parameter BUS_BYTES = 4,
    parameter SCRATCHPAD_BYTES = 1024,
    parameter BANK_BYTES = 64,
    parameter WEIGHT_BYTES = 1024,
    parameter PARAMETER_BYTES = 1024
) (
    input  wire              clk_i,
    input  wire              clear_i,
    input  wire              met_i,
    input  wire              start_i,
    input  wire [   `SL_JOB] job_i,
    output wire              ready_o,
    output wire              end_o,
    output wire [`SL_REPORT] outside_o,
    output wire [`SL_REPORT] bus_error_o,
    output wire              request_o,
    output wire [      31:0] external_o,
    output wire [       7:0] more_beats_o,
    output wire [      64:0] tag_o,         // comes back with each of the burst's beats
    input  wire              grant_i,
    input  wire              beat_i,
    input  wire [      64:0] tag_i,
    input  wire              last_i,
    input  wire              error_i,
    output wire [       2:0] write_o,       // one bit for each space
    output wire [      23:0] address_o,
    output wire [       9:0] bytes_o,
    output wire [       9:0] lane_o
);
  wire [`SL_JOB] job;
  wire [25:0] address;
  wire [12:0] bytes;
  wire [6:0] first_lane, last_lane;
  wire last;
  wire [1:0] space = job[`SL_LOAD_SPACE];

  assign ready_o = !request_o;
  assign tag_o = {job[`SL_INDEX], last, space, address[23:0], first_lane, last_lane};

  systolab_bursts #(.BUS_BYTES(BUS_BYTES)) bursts (
      .clk_i(clk_i), .clear_i(clear_i),
      .met_i(met_i), .start_i(start_i), .job_i(job_i), .job_o(job),
      .valid_o(request_o), .grant_i(grant_i), .external_o(external_o),
      .more_beats_o(more_beats_o), .first_lane_o(first_lane), .last_lane_o(last_lane),
      .local_o(address), .bytes_o(bytes), .last_o(last)
  );

  wire [`SL_REPORT] outside_scratchpad, outside_weights;

  systolab_bounds #(.SIZE(SCRATCHPAD_BYTES), .BANK_SIZE(BANK_BYTES)) scratchpad_bounds (
      .clk_i(clk_i), .clear_i(clear_i),
      .enable_i(request_o), .valid_i(request_o && space == `SL_SPACE_SCRATCHPAD),
      .first_i(address), .count_i(bytes), .banks_i(job[`SL_WRITE_BANKS]),
      .index_i(job[`SL_INDEX]), .report_i(25'd0), .report_o(outside_scratchpad)
  );

  systolab_bounds #(.SIZE(WEIGHT_BYTES)) weight_bounds (
      .clk_i(clk_i), .clear_i(clear_i),
      .enable_i(request_o), .valid_i(request_o && space == `SL_SPACE_WEIGHTS),
      .first_i(address), .count_i(bytes), .banks_i(16'hffff),
      .index_i(job[`SL_INDEX]), .report_i(outside_scratchpad), .report_o(outside_weights)
  );

  systolab_bounds #(.SIZE(PARAMETER_BYTES)) parameter_bounds (
      .clk_i(clk_i), .clear_i(clear_i),
      .enable_i(request_o), .valid_i(request_o && space == `SL_SPACE_PARAMETERS),
      .first_i(address), .count_i(bytes), .banks_i(16'hffff),
      .index_i(job[`SL_INDEX]), .report_i(outside_weights), .report_o(outside_o)
  );

  wire [23:0] beat_index, beat_local;
  wire [6:0] beat_first_lane, beat_last_lane;
  wire [1:0] beat_space;
  wire beat_ends_load;

  assign {beat_index, beat_ends_load, beat_space, beat_local, beat_first_lane, beat_last_lane} =
      tag_i;
  assign write_o = beat_i ? 3'd1 << beat_space : 3'd0;
  assign end_o = beat_i && last_i && beat_ends_load;
  assign bus_error_o = {beat_i && error_i, beat_index};

  systolab_beats #(.BUS_BYTES(BUS_BYTES)) beats (
      .clk_i(clk_i), .rst_i(clear_i),
      .local_i(beat_local), .first_lane_i(beat_first_lane), .last_lane_i(beat_last_lane),
      .beat_i(beat_i), .last_i(last_i), .address_o(address_o), .lane_o(lane_o), .bytes_o(bytes_o)
  );

`ifdef VERILATOR
  wire [`SL_JOB] unused_job = job;
`endif
endmodule
