"""Where requests wait: admission, batching, and the threads that do the work."""

from ._admission import (
    LONGEST_CASE_ID,
    AdmissionQueue,
    LimitError,
    largest_message,
    require_short_case_id,
    require_within,
)
from ._batcher import Arrival, Batcher, run_together
from ._encoder import EncoderQueue
from ._pools import Pools
