"""The methods by name, and which options apply to each."""

from __future__ import annotations

from dataclasses import replace

from ooc_elm.hidden.responses import Response
from ooc_elm.members.nodes.methods.elm import RandomNodes
from ooc_elm.members.nodes.methods.fsvd import SubsetSvd
from ooc_elm.members.nodes.methods.kelm import FullKernel
from ooc_elm.members.nodes.methods.method import Method, NodeSettings
from ooc_elm.members.nodes.methods.rkelm import ReducedKernel
from ooc_elm.members.nodes.methods.svd import WholeSvd
from ooc_elm.options import METHOD_NAMES

METHODS: dict[str, Method] = {}
_DESCRIPTIONS = ("activation", "gain", "offset", "kernel", "gamma", "degree")


def register(method: Method) -> None:
    """Let `--method` name this method."""
    METHODS[method.name] = method
    if method.name not in METHOD_NAMES:
        METHOD_NAMES.append(method.name)


for _method in (SubsetSvd(), ReducedKernel(), WholeSvd(), RandomNodes(), FullKernel()):
    register(_method)


def response_of(settings: NodeSettings) -> Response:
    if METHODS[settings.method].is_kernel:
        return Response(settings.kernel or "rbf", True, settings.gamma, settings.degree)
    return Response(settings.activation or "sigmoid", False, settings.gamma)


def unused_options(settings: NodeSettings) -> set[str]:
    """The options that mean nothing for the method and its activation or kernel."""
    response = response_of(settings)
    gaussian = response.name == "gaussian" and not response.is_kernel
    calibrated = not (response.is_kernel or settings.plain)
    has_constant = response.is_kernel and response.name in ("polynomial", "sigmoid")
    used = {
        "gamma": response.uses_gamma or gaussian,
        "degree": response.function == "power",
        "gain": calibrated,
        "offset": (calibrated and not gaussian) or has_constant,
    }
    offered = {name for name in METHODS[settings.method].offers if used.get(name, True)}
    return {*_DESCRIPTIONS, "subset_rows", "subset_ratio"} - offered


def applicable(settings: NodeSettings) -> NodeSettings:
    """With every unused option at its default, so that equal layers have equal settings."""
    defaults = {name: getattr(NodeSettings, name) for name in unused_options(settings)}
    return replace(settings, **defaults)
