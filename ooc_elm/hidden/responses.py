"""The nonlinear half of a node: activations and kernels.

Every response is a function of u = scale * (x . w) + offset + row_scale * |x|^2, with one
scale, offset and row_scale a node.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ooc_elm.errors import OptionError
from ooc_elm.hidden.formulas import ACTIVATION_NAMES, KERNEL_NAMES, Formula, parse_formula

# Built-in names, and the function of u that each is.
_ACTIVATIONS = {name: name for name in ("sigmoid", "tanh", "relu", "hardlimit", "sin")}
_ACTIVATIONS["gaussian"] = "decay"
_KERNELS = {
    "rbf": "decay",
    "laplace": "root_decay",
    "linear": "identity",
    "polynomial": "power",
    "sigmoid": "tanh",
    "cosine": "cosine",
}
_BOUNDS = {
    "sigmoid": (0, 1),
    "tanh": (-1, 1),
    "hardlimit": (0, 1),
    "sin": (-1, 1),
    "decay": (0, 1),
    "root_decay": (0, 1),
    "cosine": (-1, 1),
}


@dataclass(eq=False)
class Response:
    """An activation or a kernel, by its built-in name or as a formula."""

    name: str
    is_kernel: bool = False
    gamma: float | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        if self.function != "formula":
            return
        try:
            _ = self.formula
        except OptionError as error:
            names = ", ".join(_KERNELS if self.is_kernel else _ACTIVATIONS)
            raise OptionError(f"{error} The built-in names are {names}.") from None

    @property
    def function(self) -> str:
        return (_KERNELS if self.is_kernel else _ACTIVATIONS).get(self.name, "formula")

    @property
    def formula(self) -> Formula:
        return parse_formula(self.name, KERNEL_NAMES if self.is_kernel else ACTIVATION_NAMES)

    @property
    def bounds(self) -> tuple[int, int] | None:
        return _BOUNDS.get(self.function)

    @property
    def has_jumps(self) -> bool:
        return self.formula.has_jumps if self.function == "formula" else self.name == "hardlimit"

    @property
    def uses_gamma(self) -> bool:
        if self.function == "formula":
            return "gamma" in self.formula.names
        return self.is_kernel and self.name not in ("linear", "cosine")

    @property
    def uses_distance(self) -> bool:
        if self.function == "formula":
            return bool(self.formula.names & {"d", "d2"})
        return self.function in ("decay", "root_decay")

    @property
    def uses_root(self) -> bool:
        """Whether gamma multiplies a distance, and not its square."""
        return "d" in self.formula.names if self.function == "formula" else self.name == "laplace"

    def apply(
        self,
        u: np.ndarray,
        norms: np.ndarray,
        scale: np.ndarray,
        offset: np.ndarray,
        row_scale: np.ndarray,
    ) -> None:
        """Turn the products x . w in `u` into outputs, in place; `norms` holds each |x|^2."""
        function = self.function
        if function == "formula" and self.is_kernel:
            self._apply_kernel_formula(u, norms, offset)
            return
        u *= scale
        u += offset
        if function == "decay":
            u += norms[:, None] * row_scale
            # Smaller outputs would be denormal in the Gram matrix, which is very slow.
            np.exp(u.clip(-200, 0, out=u), out=u)
        elif function == "root_decay":
            lengths = norms[:, None] * row_scale
            u += lengths
            # A row's distance to itself is rounding, which a square root would magnify.
            u[u > 16 * np.finfo(u.dtype).eps * (lengths + offset)] = 0
            np.exp(-np.sqrt(-u).clip(0, 200), out=u)
        elif function == "sigmoid":
            np.exp(np.negative(u.clip(-200, 200, out=u), out=u), out=u)
            u += 1
            np.reciprocal(u, out=u)
        elif function == "cosine":
            u /= np.sqrt(np.where(norms > 0, norms, 1))[:, None]
        elif function == "power":
            base = u.copy()
            for _ in range((self.degree or 1) - 1):
                u *= base
        elif function == "relu":
            np.maximum(u, 0, out=u)
        elif function == "hardlimit":
            u[...] = u >= 0
        elif function == "formula":
            self.formula.evaluate(u, dict.fromkeys(ACTIVATION_NAMES, u))
        elif function != "identity":
            {"tanh": np.tanh, "sin": np.sin}[function](u, out=u)

    def _apply_kernel_formula(
        self, dot: np.ndarray, norms: np.ndarray, centres: np.ndarray
    ) -> None:
        variables: dict[str, object] = {"dot": dot, "gamma": self.gamma}
        if self.uses_distance:
            lengths = norms[:, None] + centres
            squared = lengths - 2 * dot
            # A row's distance to itself is rounding, which a square root would magnify.
            squared[squared < 16 * np.finfo(dot.dtype).eps * lengths] = 0
            variables.update(d2=squared, d=np.sqrt(squared, out=lengths))
        self.formula.evaluate(dot, variables)
