"""What the server does, as one function for each call. Nothing here knows a protocol."""

from ._answers import (
    MOST_SIGNAL_PARTS,
    Answer,
    PredictRequest,
    ReviewOptions,
    SentCorrections,
    batch_predict,
    counterfactual,
    intervene,
    predict,
)
from ._cases import confirm_case, erase_case, get_case, list_cases
from ._catalogue import describe_caller, describe_model, find_model, list_models
from ._memory import forget, list_memory, remember
from ._preview import preview
from ._reloader import Reloader
from ._service import Service, open_service
