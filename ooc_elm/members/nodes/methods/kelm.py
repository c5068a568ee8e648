"""The kernel ELM: every row is a centre, and the weights come from the kernel matrix itself."""

from __future__ import annotations

from ooc_elm.members.nodes.methods.rkelm import ReducedKernel


class FullKernel(ReducedKernel):
    name = "kelm"
    member = "dual"
    on_samples = "rkelm"
    has_prefixes = False
    precisions = ("float64",)

    def possible_nodes(self, wanted: int, n_rows: int) -> int:
        return n_rows
