// What all modules share. The compiler has the numbers by the same names.
`ifndef SL_VH
`define SL_VH
`include "systolab_isa.vh"
`include "systolab_registers.vh"

// A signed value, unchanged. Verilator takes five instructions to extend a sign, and two for this.
// SL_TERM takes none, and serves in a sum that is kept to the value's own width.
`ifdef VERILATOR
`define SL_FROM_SIGN(x) (~({~(x ^ x) >> 1} + 32'd0))
`define SL_WORD(x) $signed((x ^ `SL_FROM_SIGN(x)) - `SL_FROM_SIGN(x))
`define SL_TERM(x) $signed(x + 32'd0)
`else
`define SL_WORD(x) x
`define SL_TERM(x) x
`endif

// A job is an instruction, with its place in the program above it.
`define SL_JOB 535:0
`define SL_INDEX 535:512

// A unit keeps a job without its layer and its waits.
`define SL_WITHOUT_WAITS(job) {job[535:108], 104'd0, job[`SL_OPCODE]}

// An on-chip address or stride in BITS, which is two more than its memory needs. One that is too
// great stays too great, and the sum of an address within the memory and a stride cannot wrap.
`define SL_NEAR(field, BITS) {1'b0, |(field >> BITS - 2), field[BITS-3:0]}
// Such an address as a memory's port takes it.
`define SL_AT_PORT(address, BITS) {{26 - BITS{1'b0}}, address[BITS-3:0]}

// Of ROWS rows in SEGMENTS segments, of which the first may be a row longer than the others.
`define SL_FIRST_ROW(s) ((s) * (ROWS / SEGMENTS) + ((s) < ROWS % SEGMENTS ? (s) : ROWS % SEGMENTS))
`define SL_SEGMENT_OF(r) \
    (r < `SL_FIRST_ROW(ROWS % SEGMENTS) ? r / (ROWS / SEGMENTS + 1) \
                                        : (r - ROWS % SEGMENTS) / (ROWS / SEGMENTS))

// A pixel's places are {it is buffered, where the pixel above it lies, where it goes}.
`define SL_PLACE_BITS 7
`define SL_PLACES 14:0

// A fault report is a flag above the place of the instruction at fault.
`define SL_REPORT 24:0
`define SL_RAISED 24

`define SL_BURSTS_IN_FLIGHT 8  // with more, fetch and the transfer units are deeper in proportion
`define SL_SCALE_PLANES 5
`define SL_MIX_STEPS 3

// The cycle model and the compiler read the rest from your copy: see docs/own-rtl.md.
// The hardware follows these depths.
`define SL_BURST_BEATS 32
`define SL_FETCH_BURST 4
`define SL_FETCH_DEPTH 16
`define SL_QUEUE_DEPTH 8
`define SL_JOBS_IN_FLIGHT 4

// Each latency describes the module that it names, and the modules around that one follow it.
`define SL_FIFO_LATENCY 2
`define SL_WINDOW_LATENCY 3
`define SL_COMBINE_LATENCY 2
`define SL_SCALE_LATENCY 3
`define SL_CLAMP_LATENCY 1
`define SL_POST_OUTPUT_LATENCY 0
`define SL_LANE_STAGES (`SL_SCALE_LATENCY + `SL_CLAMP_LATENCY + 3)

// Of a word's place in its group.
`define SL_SLOT_BITS (`SL_LANE_STAGES > 8 ? 4 : 3)
`endif
