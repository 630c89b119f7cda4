"""The numbers that set the hardware's timing. Those that rtl/ names have the same names."""

from systolab.compiler.target import BURSTS_IN_FLIGHT as BURSTS_IN_FLIGHT
from systolab.compiler.target import SCALE_PLANES as SCALE_PLANES
from systolab.compiler.target import Target

BURST_BEATS = 32  # at most; bursts are cut at the multiples of this many beats
FETCH_BURST = 4  # instructions, if that many fit a burst
FETCH_DEPTH = 16  # instructions asked for and not yet dealt to a queue
QUEUE_DEPTH = 8  # instructions waiting for one unit
JOBS_IN_FLIGHT = 4  # instructions of one unit between their start and their end

FIFO_LATENCY = 2  # from a push until the entry is at the head
WINDOW_LATENCY = 3  # from a pixel's request until it enters the array
COMBINE_LATENCY = 2  # from the read of an accumulator row to its write
POOL_LATENCY = WINDOW_LATENCY + COMBINE_LATENCY
RESCALE_LATENCY = 6  # from the read of a sum until it is scaled and clamped
MIX_LATENCY = 9  # more, for a residual add
LOOKUP_LATENCY = 1  # more, for the table


def array_latency(target: Target) -> int:
    """ARRAY_LATENCY: from a pixel's request until its sums are written."""
    return WINDOW_LATENCY + target.rows + target.cols + target.cell_latency - 2 + COMBINE_LATENCY
