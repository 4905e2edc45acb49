"""What is known about one call, or one item of a batch or a stream, while it is answered."""

import re
import secrets
from dataclasses import dataclass
from typing import Any

_FIT_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


@dataclass(slots=True)
class Call:
    """The items of a batch or a stream share its `context`, `caller` and request id."""

    rpc: str
    context: Any
    #: The name of its API key or certificate; empty on a server that asks for neither.
    caller: str = ""
    #: Empty until the call reaches a model.
    model: str = ""
    #: The room that it holds in a queue.
    requests: int = 0
    size: int = 0
    parent: "Call | None" = None
    #: A reading of the `ArrivalClock`, on a server with an audit log.
    received: int = 0
    _id: str = ""

    @property
    def request_id(self) -> str:
        """The caller's `x-request-id`, or a new one. Made only for a call that needs it."""
        if self.parent:
            return self.parent.request_id
        if not self._id:
            given = self.header("x-request-id")
            self._id = given if _FIT_ID.fullmatch(given) else secrets.token_hex(16)
        return self._id

    def header(self, name: str) -> str:
        """One value of the call's metadata, or nothing."""
        for key, value in self.context.invocation_metadata() or ():
            if key == name:
                return str(value)
        return ""

    def item(self, kind: str) -> "Call":
        """One of this batch's or stream's items."""
        return Call(f"{self.rpc}.{kind}", self.context, self.caller, parent=self)
