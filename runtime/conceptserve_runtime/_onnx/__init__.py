"""Runs a bundle's graphs with ONNX Runtime: sessions, devices, binding and the self-test."""

from ._bound_head import BoundHead
from ._captioner import Captioner, on_one_line
from ._cells import HEAT_MAP_BRANCH
from ._gpu import GpuOptions, Tuning
from ._graphs import HEAD_INPUTS, HEAD_OUTPUTS, PROBABILITIES, Graphs
from ._placement import Placement, place
from ._reducing import Addition, Node
from ._selftest import record_selftest
from ._sessions import Device, Session, cpu_session, cuda_session, native
