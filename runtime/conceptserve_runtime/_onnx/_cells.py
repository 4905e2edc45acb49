"""Runs the encoder's branch for heat maps, which is loaded when it is first asked for."""

import base64
import threading

from conceptserve_runtime._common import Floats
from conceptserve_runtime._inputs import Feed
from ._sessions import Session, cpu_session

#: The key, in the encoder's metadata, of the nodes and outputs that the branch adds to it.
HEAT_MAP_BRANCH = "heat_map_branch"
_OUTPUTS = ("grid", "concept_logits", "concept_probs", "context")


class CellEncoder:
    """The encoder with its branch, on the CPU. Safe to call from several threads."""

    def __init__(self, graph: bytes, branch: str, threads: int) -> None:
        self._graph, self._branch, self._threads = graph, branch, threads
        self._session: Session = None
        self._lock = threading.Lock()

    def __call__(self, feed: Feed) -> dict[str, Floats]:
        """Returns the `grid`, and rows: of the whole input, then of it without each cell."""
        with self._lock:
            if self._session is None:
                # Two protobuf messages, one after the other, are read as their union.
                whole = self._graph + base64.b64decode(self._branch)
                self._session, self._graph = cpu_session(whole, self._threads), b""
        outputs = self._session.run([f"cells/{name}" for name in _OUTPUTS], feed)
        return dict(zip(_OUTPUTS, outputs, strict=True))
