"""Many reviews over one Review stream."""

from ._stream import AsyncReviewStream, ReviewStream
