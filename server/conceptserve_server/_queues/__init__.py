"""Where requests wait: admission, turns between callers, batching, and the working threads."""

from ._admission import (
    ENVELOPE_BYTES,
    LONGEST_CASE_ID,
    UNREAD_BYTES,
    AdmissionQueue,
    LimitError,
    Uploads,
    largest_message,
    require_short_case_id,
    require_within,
)
from ._batcher import Arrival, Batcher, run_together
from ._encoder import EncoderQueue, SentInput
from ._pools import Pools
from ._upload_watcher import LONGEST_TRANSFER, UploadWatcher
