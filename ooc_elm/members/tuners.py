"""The tuner of each optional member."""

from __future__ import annotations

from ooc_elm.members.cells.fitting import CellSettings
from ooc_elm.members.cells.tuning import CellTuner
from ooc_elm.members.linear.fitting import LinearSettings
from ooc_elm.members.linear.tuning import LinearTuner
from ooc_elm.members.nodes.methods.method import NodeSettings
from ooc_elm.members.tuner import Proposal, Tuner

TUNERS: dict[str, Tuner] = {"cells": CellTuner(), "linear": LinearTuner()}
# What a checkpoint may hold of tuning's results.
TUNING_RECORDS = (Proposal, NodeSettings, LinearSettings, CellSettings)
