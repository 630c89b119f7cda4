"""Tells the user why an operator is not one of TOSA 1.0's."""

# ruff: noqa: SIM905  (a long list of names reads best as words)

NEW_IN_1_1 = tuple(
    "matmul_t_block_scaled cast_from_block_scaled cast_to_block_scaled dim concat_shape add_shape "
    "sub_shape mul_shape slice_shape exp2_shape log2_ceil_shape log2_floor_shape max_shape "
    "min_shape mod_shape div_ceil_shape div_floor_shape assert_equal_shape conv2d_block_scaled "
    "max_pool2d_adaptive avg_pool2d_adaptive reshape_block_scaled row_gather_block_scaled "
    "row_gather matmul_t argmin".split()
)
"""In the order in which a flatbuffer numbers them."""


def why_unknown(name: str) -> str:
    if name.startswith("tosa.") and name.removeprefix("tosa.") in NEW_IN_1_1:
        return f"{name} is new in TOSA 1.1, and only the operators of 1.0 are supported"
    return f"{name} is not an operator of TOSA 1.0"
