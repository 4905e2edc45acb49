"""What the clients return and raise."""

from ._errors import (
    ConceptServeError,
    invalid,
    malformed_reply,
    read_error,
    read_failure,
    request_too_large,
)
from ._values import (
    CANNOT_JUDGE,
    Case,
    ClassExplanation,
    ConceptGroup,
    Confirmation,
    Counterfactual,
    Explanation,
    FeatureRange,
    GraphInput,
    HeatMaps,
    MemoryEntry,
    ModelInfo,
    Prediction,
    SignalInput,
    Suggestion,
    TextInput,
)
