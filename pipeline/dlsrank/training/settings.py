"""What a user can ask of a fit."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from dlsrank.errors import InputError
from dlsrank.kernels import KERNELS, Kernel

AUTO = "auto"
METHODS = ("lsrank", "dlsrank", "dlsrank-c", "dlsrank-cg")
PUBLISHED = ("dlsrank", "dlsrank-c")


@dataclass(frozen=True)
class Settings:
    """`Ranker`'s parameters. A model's own copy has every "auto" resolved, except `scale`."""

    method: str = AUTO
    kernel: str | Kernel = AUTO
    bandwidth: float | str = AUTO
    regularization: float | str = AUTO
    machines: int | str = AUTO
    rounds: int | str = AUTO
    centers: int | str = AUTO
    scale: str | None = AUTO
    tol: float = 1e-3
    seed: int = 0

    def __post_init__(self) -> None:
        self._check("method", words=(AUTO, *METHODS))
        if not isinstance(self.kernel, Kernel):
            self._check("kernel", words=(AUTO, *KERNELS))
        elif self.bandwidth not in (AUTO, getattr(self.kernel, "bandwidth", self.bandwidth)):
            raise InputError("A kernel object carries its own bandwidth, so give only one of them.")
        self._check("bandwidth", Real)
        self._check("regularization", Real)
        self._check("machines", Integral, least=1)
        self._check("rounds", Integral, least=0)
        self._check("centers", Integral, least=1, words=(AUTO, "all"))
        self._check("scale", words=(AUTO, None))
        self._check("tol", Real, words=())
        self._check("seed", Integral, least=0, words=())
        if self.tol >= 1:
            raise InputError(f"tol is a relative residual, so it must be below 1, not {self.tol}.")
        if self.method in PUBLISHED and not isinstance(self.centers, str):
            raise InputError(
                f"{self.method} works on the exact basis only. Leave centers out, "
                "or use dlsrank-cg."
            )

    def describe(self) -> dict[str, Any]:
        """As JSON can hold it."""
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.kernel, Kernel):
            described["kernel"] = self.kernel.describe()
        return described

    @classmethod
    def from_description(cls, described: dict[str, Any]) -> "Settings":
        if isinstance(described["kernel"], dict):
            described = {**described, "kernel": Kernel.from_description(described["kernel"])}
        return cls(**described)

    def _check(
        self,
        name: str,
        kind: type | None = None,
        least: int | None = None,
        words: tuple[str | None, ...] = (AUTO,),
    ) -> None:
        value = getattr(self, name)
        if isinstance(value, str | None) and value in words:
            return
        if kind is not None and isinstance(value, kind) and not isinstance(value, bool):
            number: Any = value
            if 0 < number < math.inf if least is None else number >= least:
                object.__setattr__(self, name, float(number) if least is None else int(number))
                return
        numbers = "a number above 0" if least is None else f"a whole number from {least}"
        allowed = [*([numbers] if kind else []), *map(repr, words)]
        raise InputError(f"{name} must be {' or '.join(allowed)}, not {value!r}.")
