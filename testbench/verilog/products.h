// Compiled ahead of Verilator's model. Its signed multiply extends both operands first, at a cost
// in every cell of the array. That cannot change the bits of the product that the model keeps.
#include "verilated.h"

#define VL_MULS_III(bits, left, right) (static_cast<IData>(left) * static_cast<IData>(right))
#define VL_MULS_QQQ(bits, left, right) (static_cast<QData>(left) * static_cast<QData>(right))
