"""Whole-number rounding for plans. Inside a kernel, use `lanewise.jit.ceil_div`."""


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple
