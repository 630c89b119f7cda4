// Compiled ahead of Verilator's model, to make signed arithmetic cheap in every cell of the array.
#include "verilated.h"

// Verilator extends both factors first. That cannot change the bits that the model keeps.
#define VL_MULS_III(bits, left, right) (static_cast<IData>(left) * static_cast<IData>(right))
#define VL_MULS_QQQ(bits, left, right) (static_cast<QData>(left) * static_cast<QData>(right))

// The same value as Verilator's, in a form that compiles to one or two instructions.
#define VL_EXTENDS_II(bits, from, value) \
  IData(static_cast<int32_t>(static_cast<IData>(value) << (32 - (from))) >> (32 - (from)))
