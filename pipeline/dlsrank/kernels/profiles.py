"""The functions of one inner product x that kernels are made of. The tile loop evaluates them."""

EXPONENTIAL = 0  # 2^x
MATERN_1 = 1  # exp(-s), with s = √x
MATERN_3 = 2  # (1 + s) exp(-s)
MATERN_5 = 3  # (1 + s + s²/3) exp(-s)
INVERSE_POWER = 4  # x^-parameter
POWER = 5  # x^parameter
