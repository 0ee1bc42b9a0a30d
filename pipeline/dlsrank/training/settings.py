"""What a user can ask of a fit."""

import math
from dataclasses import dataclass, fields
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from dlsrank.errors import InputError
from dlsrank.keywords import option

if TYPE_CHECKING:  # `--help` reads this file, and must not wait for NumPy
    from dlsrank.kernels import Kernel

AUTO = "auto"
USUAL_TOL = 1e-3
METHODS = ("lsrank", "dlsrank", "dlsrank-c", "dlsrank-cg")
PUBLISHED = ("dlsrank", "dlsrank-c")
_KERNELS = "gaussian, laplacian, matern, linear, polynomial or inverse-multiquadric."
_setting = partial(option, panel="Model")


@dataclass(frozen=True)
class Settings:
    """`Ranker`'s parameters. A fitted model's copy has every "auto" resolved, but `scale`
    and `tol`.
    """

    method: str = _setting(
        AUTO, "lsrank, dlsrank, dlsrank-c or dlsrank-cg. By default the first or last.", "NAME"
    )
    kernel: "str | Kernel" = _setting(AUTO, _KERNELS, "NAME")
    bandwidth: float | str = _setting(AUTO, "The kernel's width d, after scaling.", "NUMBER")
    regularization: float | str = _setting(AUTO, "The penalty λ on the norm.", "NUMBER")
    machines: int | str = _setting(AUTO, "How many local machines share the rows.", "N")
    rounds: int | str = _setting(
        AUTO, "Rounds of dlsrank-c, 8 by default; a limit for dlsrank-cg.", "N"
    )
    centers: int | str = _setting(
        AUTO, "Nyström centres, or all for the exact basis. By default up to 4,000.", "N"
    )
    scale: str | None = _setting(AUTO, "none takes features and labels as they are.", "HOW")
    tol: float | str = _setting(
        AUTO,
        "The relative residual at which to stop. By default 0.001, or one pass over a large table.",
        "NUMBER",
    )
    seed: int = 0

    def __post_init__(self) -> None:
        from dlsrank.kernels import KERNELS, Kernel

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
        self._check("tol", Real)
        self._check("seed", Integral, least=0, words=())
        if self.tolerance >= 1:
            raise InputError(f"tol is a relative residual, so it must be below 1, not {self.tol}.")
        if self.method in PUBLISHED and not isinstance(self.centers, str):
            raise InputError(
                f"{self.method} works on the exact basis only. Leave centers out, "
                "or use dlsrank-cg."
            )

    @property
    def tolerance(self) -> float:
        """Rounds stop at this relative residual. With no `tol`, a large table's may stop sooner."""
        return USUAL_TOL if self.tol == AUTO else float(self.tol)

    def describe(self) -> dict[str, Any]:
        """The settings as JSON values."""
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        if not isinstance(self.kernel, str):
            described["kernel"] = self.kernel.describe()
        return described

    @classmethod
    def from_description(cls, described: dict[str, Any]) -> "Settings":
        from dlsrank.kernels import Kernel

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
