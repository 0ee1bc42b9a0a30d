"""The paper's settings, and the figures that it reports.

Chen, Wang, Wang and Zheng, "Distributed Ranking with Communications: Approximation Analysis and
Applications", AAAI 2021. A figure is a mean and a standard deviation.
"""

from collections.abc import Sequence

import pandas as pd

FEATURES = (3, 5)
MACHINES = (60, 120, 240)
ROUNDS = (2, 4, 8)
REPEATS = 10
BANDWIDTHS = (1.0, 10.0, 100.0, 1000.0)
PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
BANDS = ((500, 1000), (1000, 1500))

# Each holds LSRank's figure, and then one for each count of MACHINES in the rows DLSRank and
# DLSRank-C at each count of ROUNDS.
# fmt: off
_TABLE2_MISRANKING = {
    3: [(0.0206, 0.0043),
        (0.0216, 0.0039), (0.0227, 0.0040), (0.0244, 0.0033),
        (0.0208, 0.0042), (0.0215, 0.0041), (0.0261, 0.0056),
        (0.0207, 0.0042), (0.0208, 0.0042), (0.0215, 0.0035),
        (0.0206, 0.0042), (0.0208, 0.0042), (0.0214, 0.0035)],
    5: [(0.0195, 0.0032),
        (0.0208, 0.0027), (0.0224, 0.0025), (0.0244, 0.0029),
        (0.0201, 0.0032), (0.0240, 0.0040), (0.0422, 0.0090),
        (0.0194, 0.0029), (0.0196, 0.0029), (0.0202, 0.0019),
        (0.0194, 0.0029), (0.0196, 0.0029), (0.0199, 0.0021)],
}
_TABLE2_SECONDS = {
    3: [(27.443, 0.8514),
        (0.0135, 0.0002), (0.0068, 0.0001), (0.0050, 0.0002),
        (0.0176, 0.0003), (0.0094, 0.0002), (0.0073, 0.0003),
        (0.0259, 0.0005), (0.0144, 0.0004), (0.0119, 0.0006),
        (0.0426, 0.0009), (0.0246, 0.0008), (0.0210, 0.0011)],
    5: [(26.734, 1.0449),
        (0.0142, 0.0004), (0.0073, 0.0002), (0.0053, 0.0002),
        (0.0183, 0.0004), (0.0099, 0.0003), (0.0075, 0.0003),
        (0.0267, 0.0007), (0.0150, 0.0005), (0.0121, 0.0005),
        (0.0434, 0.0011), (0.0253, 0.0009), (0.0213, 0.0011)],
}
_TABLE3_MISRANKING = {
    (500, 1000): [
        (0.4901, 0.0162),
        (0.4904, 0.0178), (0.4907, 0.0178), (0.4920, 0.0180),
        (0.4904, 0.0179), (0.4905, 0.0178), (0.4918, 0.0178),
        (0.4903, 0.0179), (0.4904, 0.0180), (0.4917, 0.0178),
        (0.4901, 0.0177), (0.4901, 0.0177), (0.4915, 0.0176)],
    (1000, 1500): [
        (0.4970, 0.0207),
        (0.4976, 0.0192), (0.4979, 0.0193), (0.4980, 0.0193),
        (0.4976, 0.0193), (0.4972, 0.0194), (0.4972, 0.0191),
        (0.4976, 0.0192), (0.4972, 0.0192), (0.4970, 0.0192),
        (0.4976, 0.0192), (0.4972, 0.0192), (0.4970, 0.0191)],
}
# fmt: on


def series_name(method: str, rounds: int | None) -> str:
    """What a row of the paper's tables is called here."""
    return f"{method} (l = {rounds})" if method == "dlsrank-c" else method


def table2(features: int, machines: Sequence[int]) -> pd.DataFrame:
    """One half of Table 2, with `machines` standing in for the paper's three counts."""
    return _cells(
        machines,
        published_misranking=_TABLE2_MISRANKING[features],
        published_seconds=_TABLE2_SECONDS[features],
    )


def table3(band: tuple[int, int], machines: Sequence[int]) -> pd.DataFrame:
    """One half of Table 3, with `machines` standing in for the paper's three counts."""
    return _cells(machines, published_misranking=_TABLE3_MISRANKING[band])


def _cells(machines: Sequence[int], **figures: list[tuple[float, float]]) -> pd.DataFrame:
    names = ["dlsrank", *(series_name("dlsrank-c", rounds) for rounds in ROUNDS)]
    places = [("lsrank", 1), *((name, count) for name in names for count in machines)]
    cells = pd.DataFrame(places, columns=["series", "machines"])
    for name, pairs in figures.items():
        cells[[name, f"{name}_deviation"]] = pairs
    return cells
