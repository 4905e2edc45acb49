from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_GUARDED: _ClassVar[Mode]
    MODE_AS_TRAINED: _ClassVar[Mode]
    MODE_CORRECTIONS_ONLY: _ClassVar[Mode]

class Policy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POLICY_UNSPECIFIED: _ClassVar[Policy]
    POLICY_RANDOM: _ClassVar[Policy]
    POLICY_UCP: _ClassVar[Policy]
    POLICY_CCTP: _ClassVar[Policy]
    POLICY_ECTP: _ClassVar[Policy]
    POLICY_COOP: _ClassVar[Policy]
    POLICY_LEARNED: _ClassVar[Policy]

class CaseStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CASE_STATUS_UNSPECIFIED: _ClassVar[CaseStatus]
    CASE_STATUS_OPEN: _ClassVar[CaseStatus]
    CASE_STATUS_CONFIRMED: _ClassVar[CaseStatus]
    CASE_STATUS_DISPUTED: _ClassVar[CaseStatus]
MODE_UNSPECIFIED: Mode
MODE_GUARDED: Mode
MODE_AS_TRAINED: Mode
MODE_CORRECTIONS_ONLY: Mode
POLICY_UNSPECIFIED: Policy
POLICY_RANDOM: Policy
POLICY_UCP: Policy
POLICY_CCTP: Policy
POLICY_ECTP: Policy
POLICY_COOP: Policy
POLICY_LEARNED: Policy
CASE_STATUS_UNSPECIFIED: CaseStatus
CASE_STATUS_OPEN: CaseStatus
CASE_STATUS_CONFIRMED: CaseStatus
CASE_STATUS_DISPUTED: CaseStatus

class PredictRequest(_message.Message):
    __slots__ = ("model", "image", "features", "pixels", "text", "signal", "graph", "row", "known_model_id", "frame", "corrections", "mode", "advice", "version", "case_id", "heat_maps")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    KNOWN_MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAPS_FIELD_NUMBER: _ClassVar[int]
    model: str
    image: bytes
    features: _struct_pb2.Struct
    pixels: Pixels
    text: str
    signal: Signal
    graph: bytes
    row: _struct_pb2.Struct
    known_model_id: str
    frame: int
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    mode: Mode
    advice: Advice
    version: str
    case_id: str
    heat_maps: bool
    def __init__(self, model: _Optional[str] = ..., image: _Optional[bytes] = ..., features: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., pixels: _Optional[_Union[Pixels, _Mapping]] = ..., text: _Optional[str] = ..., signal: _Optional[_Union[Signal, _Mapping]] = ..., graph: _Optional[bytes] = ..., row: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., known_model_id: _Optional[str] = ..., frame: _Optional[int] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., mode: _Optional[_Union[Mode, str]] = ..., advice: _Optional[_Union[Advice, _Mapping]] = ..., version: _Optional[str] = ..., case_id: _Optional[str] = ..., heat_maps: bool = ...) -> None: ...

class Signal(_message.Message):
    __slots__ = ("files", "rate", "channels", "unit")
    FILES_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[SignalFile]
    rate: float
    channels: _containers.RepeatedScalarFieldContainer[str]
    unit: str
    def __init__(self, files: _Optional[_Iterable[_Union[SignalFile, _Mapping]]] = ..., rate: _Optional[float] = ..., channels: _Optional[_Iterable[str]] = ..., unit: _Optional[str] = ...) -> None: ...

class SignalFile(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class Pixels(_message.Message):
    __slots__ = ("height", "width", "channels", "dtype", "data")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    channels: int
    dtype: str
    data: bytes
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., channels: _Optional[int] = ..., dtype: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("prediction", "state", "case_key")
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CASE_KEY_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    state: bytes
    case_key: str
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ..., state: _Optional[bytes] = ..., case_key: _Optional[str] = ...) -> None: ...

class InterveneRequest(_message.Message):
    __slots__ = ("state", "corrections", "known_model_id", "mode", "advice", "case_id", "resent")
    STATE_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    KNOWN_MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    known_model_id: str
    mode: Mode
    advice: Advice
    case_id: str
    resent: int
    def __init__(self, state: _Optional[bytes] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., known_model_id: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., advice: _Optional[_Union[Advice, _Mapping]] = ..., case_id: _Optional[str] = ..., resent: _Optional[int] = ...) -> None: ...

class InterveneResponse(_message.Message):
    __slots__ = ("prediction",)
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ...) -> None: ...

class Correction(_message.Message):
    __slots__ = ("name", "present", "probability", "text", "cannot_judge")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CANNOT_JUDGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    present: bool
    probability: float
    text: str
    cannot_judge: bool
    def __init__(self, name: _Optional[str] = ..., present: bool = ..., probability: _Optional[float] = ..., text: _Optional[str] = ..., cannot_judge: bool = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("model", "model_id", "prediction_id", "label", "classes", "concepts", "packed", "mode", "trust", "shift_score", "shifted", "low_confidence", "overruled", "ranking", "explanation", "recalled", "rule", "version", "missing", "decision", "refer", "refer_reasons", "out_of_range", "heat_maps", "labels", "value", "interval", "truncated", "concept_uncertainty", "class_uncertainty", "likely_mistake", "sentence")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TRUST_FIELD_NUMBER: _ClassVar[int]
    SHIFT_SCORE_FIELD_NUMBER: _ClassVar[int]
    SHIFTED_FIELD_NUMBER: _ClassVar[int]
    LOW_CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    OVERRULED_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    RECALLED_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    REFER_FIELD_NUMBER: _ClassVar[int]
    REFER_REASONS_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_RANGE_FIELD_NUMBER: _ClassVar[int]
    HEAT_MAPS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    CONCEPT_UNCERTAINTY_FIELD_NUMBER: _ClassVar[int]
    CLASS_UNCERTAINTY_FIELD_NUMBER: _ClassVar[int]
    LIKELY_MISTAKE_FIELD_NUMBER: _ClassVar[int]
    SENTENCE_FIELD_NUMBER: _ClassVar[int]
    model: str
    model_id: str
    prediction_id: str
    label: str
    classes: _containers.RepeatedCompositeFieldContainer[NamedProbability]
    concepts: _containers.RepeatedCompositeFieldContainer[NamedProbability]
    packed: PackedProbabilities
    mode: Mode
    trust: float
    shift_score: float
    shifted: bool
    low_confidence: bool
    overruled: bool
    ranking: Ranking
    explanation: Explanation
    recalled: _containers.RepeatedCompositeFieldContainer[MemoryEntry]
    rule: _containers.RepeatedCompositeFieldContainer[Literal]
    version: str
    missing: _containers.RepeatedScalarFieldContainer[str]
    decision: str
    refer: bool
    refer_reasons: _containers.RepeatedScalarFieldContainer[str]
    out_of_range: _containers.RepeatedScalarFieldContainer[str]
    heat_maps: HeatMaps
    labels: _containers.RepeatedScalarFieldContainer[str]
    value: float
    interval: _containers.RepeatedScalarFieldContainer[float]
    truncated: bool
    concept_uncertainty: _containers.RepeatedScalarFieldContainer[float]
    class_uncertainty: float
    likely_mistake: bool
    sentence: str
    def __init__(self, model: _Optional[str] = ..., model_id: _Optional[str] = ..., prediction_id: _Optional[str] = ..., label: _Optional[str] = ..., classes: _Optional[_Iterable[_Union[NamedProbability, _Mapping]]] = ..., concepts: _Optional[_Iterable[_Union[NamedProbability, _Mapping]]] = ..., packed: _Optional[_Union[PackedProbabilities, _Mapping]] = ..., mode: _Optional[_Union[Mode, str]] = ..., trust: _Optional[float] = ..., shift_score: _Optional[float] = ..., shifted: bool = ..., low_confidence: bool = ..., overruled: bool = ..., ranking: _Optional[_Union[Ranking, _Mapping]] = ..., explanation: _Optional[_Union[Explanation, _Mapping]] = ..., recalled: _Optional[_Iterable[_Union[MemoryEntry, _Mapping]]] = ..., rule: _Optional[_Iterable[_Union[Literal, _Mapping]]] = ..., version: _Optional[str] = ..., missing: _Optional[_Iterable[str]] = ..., decision: _Optional[str] = ..., refer: bool = ..., refer_reasons: _Optional[_Iterable[str]] = ..., out_of_range: _Optional[_Iterable[str]] = ..., heat_maps: _Optional[_Union[HeatMaps, _Mapping]] = ..., labels: _Optional[_Iterable[str]] = ..., value: _Optional[float] = ..., interval: _Optional[_Iterable[float]] = ..., truncated: bool = ..., concept_uncertainty: _Optional[_Iterable[float]] = ..., class_uncertainty: _Optional[float] = ..., likely_mistake: bool = ..., sentence: _Optional[str] = ...) -> None: ...

class HeatMaps(_message.Message):
    __slots__ = ("height", "width", "concepts", "classes", "spans")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    concepts: _containers.RepeatedCompositeFieldContainer[HeatMap]
    classes: _containers.RepeatedCompositeFieldContainer[HeatMap]
    spans: _containers.RepeatedCompositeFieldContainer[Span]
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ..., concepts: _Optional[_Iterable[_Union[HeatMap, _Mapping]]] = ..., classes: _Optional[_Iterable[_Union[HeatMap, _Mapping]]] = ..., spans: _Optional[_Iterable[_Union[Span, _Mapping]]] = ...) -> None: ...

class Span(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class HeatMap(_message.Message):
    __slots__ = ("name", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class Literal(_message.Message):
    __slots__ = ("concept", "present")
    CONCEPT_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    concept: str
    present: bool
    def __init__(self, concept: _Optional[str] = ..., present: bool = ...) -> None: ...

class Advice(_message.Message):
    __slots__ = ("suggest", "explain", "recall")
    SUGGEST_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    suggest: SuggestOptions
    explain: ExplainOptions
    recall: bool
    def __init__(self, suggest: _Optional[_Union[SuggestOptions, _Mapping]] = ..., explain: _Optional[_Union[ExplainOptions, _Mapping]] = ..., recall: bool = ...) -> None: ...

class SuggestOptions(_message.Message):
    __slots__ = ("policy", "costs", "cost_weight")
    class CostsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    COSTS_FIELD_NUMBER: _ClassVar[int]
    COST_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    policy: Policy
    costs: _containers.ScalarMap[str, float]
    cost_weight: float
    def __init__(self, policy: _Optional[_Union[Policy, str]] = ..., costs: _Optional[_Mapping[str, float]] = ..., cost_weight: _Optional[float] = ...) -> None: ...

class Ranking(_message.Message):
    __slots__ = ("policy", "groups", "scores")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    policy: Policy
    groups: _containers.RepeatedScalarFieldContainer[str]
    scores: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, policy: _Optional[_Union[Policy, str]] = ..., groups: _Optional[_Iterable[str]] = ..., scores: _Optional[_Iterable[float]] = ...) -> None: ...

class ExplainOptions(_message.Message):
    __slots__ = ("classes",)
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, classes: _Optional[_Iterable[str]] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("classes", "head_label", "uncorrected_label")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    HEAD_LABEL_FIELD_NUMBER: _ClassVar[int]
    UNCORRECTED_LABEL_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedCompositeFieldContainer[ClassExplanation]
    head_label: str
    uncorrected_label: str
    def __init__(self, classes: _Optional[_Iterable[_Union[ClassExplanation, _Mapping]]] = ..., head_label: _Optional[str] = ..., uncorrected_label: _Optional[str] = ...) -> None: ...

class ClassExplanation(_message.Message):
    __slots__ = ("name", "contributions", "changes", "bypass", "bypass_share", "baseline", "uncorrected_probability")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    BYPASS_FIELD_NUMBER: _ClassVar[int]
    BYPASS_SHARE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    UNCORRECTED_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    name: str
    contributions: _containers.RepeatedScalarFieldContainer[float]
    changes: _containers.RepeatedScalarFieldContainer[float]
    bypass: float
    bypass_share: float
    baseline: float
    uncorrected_probability: float
    def __init__(self, name: _Optional[str] = ..., contributions: _Optional[_Iterable[float]] = ..., changes: _Optional[_Iterable[float]] = ..., bypass: _Optional[float] = ..., bypass_share: _Optional[float] = ..., baseline: _Optional[float] = ..., uncorrected_probability: _Optional[float] = ...) -> None: ...

class CounterfactualRequest(_message.Message):
    __slots__ = ("state", "target", "corrections", "mode", "max_size", "known_model_id")
    STATE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    KNOWN_MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    target: str
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    mode: Mode
    max_size: int
    known_model_id: str
    def __init__(self, state: _Optional[bytes] = ..., target: _Optional[str] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., mode: _Optional[_Union[Mode, str]] = ..., max_size: _Optional[int] = ..., known_model_id: _Optional[str] = ...) -> None: ...

class CounterfactualResponse(_message.Message):
    __slots__ = ("found", "corrections", "prediction", "proposed", "proposal")
    FOUND_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    PROPOSED_FIELD_NUMBER: _ClassVar[int]
    PROPOSAL_FIELD_NUMBER: _ClassVar[int]
    found: bool
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    prediction: Prediction
    proposed: bool
    proposal: _containers.RepeatedCompositeFieldContainer[Correction]
    def __init__(self, found: bool = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., prediction: _Optional[_Union[Prediction, _Mapping]] = ..., proposed: bool = ..., proposal: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ...) -> None: ...

class BatchPredictRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[PredictRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[PredictRequest, _Mapping]]] = ...) -> None: ...

class BatchPredictResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[PredictResult]
    def __init__(self, results: _Optional[_Iterable[_Union[PredictResult, _Mapping]]] = ...) -> None: ...

class PredictResult(_message.Message):
    __slots__ = ("predict", "error")
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    predict: PredictResponse
    error: Error
    def __init__(self, predict: _Optional[_Union[PredictResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class ReviewRequest(_message.Message):
    __slots__ = ("id", "predict", "intervene", "counterfactual", "batch")
    ID_FIELD_NUMBER: _ClassVar[int]
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    INTERVENE_FIELD_NUMBER: _ClassVar[int]
    COUNTERFACTUAL_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    id: str
    predict: PredictRequest
    intervene: InterveneRequest
    counterfactual: CounterfactualRequest
    batch: ReviewRequestBatch
    def __init__(self, id: _Optional[str] = ..., predict: _Optional[_Union[PredictRequest, _Mapping]] = ..., intervene: _Optional[_Union[InterveneRequest, _Mapping]] = ..., counterfactual: _Optional[_Union[CounterfactualRequest, _Mapping]] = ..., batch: _Optional[_Union[ReviewRequestBatch, _Mapping]] = ...) -> None: ...

class ReviewRequestBatch(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[ReviewRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[ReviewRequest, _Mapping]]] = ...) -> None: ...

class ReviewResponse(_message.Message):
    __slots__ = ("id", "predict", "intervene", "counterfactual", "error", "batch")
    ID_FIELD_NUMBER: _ClassVar[int]
    PREDICT_FIELD_NUMBER: _ClassVar[int]
    INTERVENE_FIELD_NUMBER: _ClassVar[int]
    COUNTERFACTUAL_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    id: str
    predict: PredictResponse
    intervene: InterveneResponse
    counterfactual: CounterfactualResponse
    error: Error
    batch: ReviewResponseBatch
    def __init__(self, id: _Optional[str] = ..., predict: _Optional[_Union[PredictResponse, _Mapping]] = ..., intervene: _Optional[_Union[InterveneResponse, _Mapping]] = ..., counterfactual: _Optional[_Union[CounterfactualResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., batch: _Optional[_Union[ReviewResponseBatch, _Mapping]] = ...) -> None: ...

class ReviewResponseBatch(_message.Message):
    __slots__ = ("responses",)
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[ReviewResponse]
    def __init__(self, responses: _Optional[_Iterable[_Union[ReviewResponse, _Mapping]]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "reason", "message", "field", "metadata", "retry_delay")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CODE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    RETRY_DELAY_FIELD_NUMBER: _ClassVar[int]
    code: int
    reason: str
    message: str
    field: str
    metadata: _containers.ScalarMap[str, str]
    retry_delay: _duration_pb2.Duration
    def __init__(self, code: _Optional[int] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., field: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ..., retry_delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class RememberRequest(_message.Message):
    __slots__ = ("state", "corrections")
    STATE_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    def __init__(self, state: _Optional[bytes] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ...) -> None: ...

class RememberResponse(_message.Message):
    __slots__ = ("entry",)
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    entry: MemoryEntry
    def __init__(self, entry: _Optional[_Union[MemoryEntry, _Mapping]] = ...) -> None: ...

class MemoryEntry(_message.Message):
    __slots__ = ("id", "model", "model_id", "input_digest", "corrections", "create_time", "similarity")
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    SIMILARITY_FIELD_NUMBER: _ClassVar[int]
    id: int
    model: str
    model_id: str
    input_digest: str
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    create_time: _timestamp_pb2.Timestamp
    similarity: float
    def __init__(self, id: _Optional[int] = ..., model: _Optional[str] = ..., model_id: _Optional[str] = ..., input_digest: _Optional[str] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., similarity: _Optional[float] = ...) -> None: ...

class ListMemoryEntriesRequest(_message.Message):
    __slots__ = ("model", "page_size", "page_token")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    model: str
    page_size: int
    page_token: str
    def __init__(self, model: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListMemoryEntriesResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[MemoryEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[MemoryEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteMemoryEntryRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class DeleteMemoryEntryResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class NamedProbability(_message.Message):
    __slots__ = ("name", "probability")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    name: str
    probability: float
    def __init__(self, name: _Optional[str] = ..., probability: _Optional[float] = ...) -> None: ...

class PackedProbabilities(_message.Message):
    __slots__ = ("classes", "concepts")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    classes: _containers.RepeatedScalarFieldContainer[float]
    concepts: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, classes: _Optional[_Iterable[float]] = ..., concepts: _Optional[_Iterable[float]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class GetModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: Model
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "next_page_token")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    next_page_token: str
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "model_id", "family", "precision", "device", "image", "features", "text", "signal", "graph", "row", "task", "measured", "classes", "concepts", "groups", "capabilities", "version", "versions", "digest", "thresholds", "referral", "unchecked_concepts", "concept_checks")
    class ConceptChecksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    REFERRAL_FIELD_NUMBER: _ClassVar[int]
    UNCHECKED_CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    CONCEPT_CHECKS_FIELD_NUMBER: _ClassVar[int]
    name: str
    model_id: str
    family: str
    precision: str
    device: str
    image: ImageInput
    features: FeatureInput
    text: TextInput
    signal: SignalInput
    graph: GraphInput
    row: FeatureInput
    task: str
    measured: _containers.RepeatedCompositeFieldContainer[FeatureRange]
    classes: _containers.RepeatedScalarFieldContainer[str]
    concepts: _containers.RepeatedScalarFieldContainer[str]
    groups: _containers.RepeatedCompositeFieldContainer[ConceptGroup]
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    version: str
    versions: _containers.RepeatedScalarFieldContainer[str]
    digest: str
    thresholds: _containers.RepeatedCompositeFieldContainer[Threshold]
    referral: Referral
    unchecked_concepts: _containers.RepeatedScalarFieldContainer[str]
    concept_checks: _containers.ScalarMap[str, float]
    def __init__(self, name: _Optional[str] = ..., model_id: _Optional[str] = ..., family: _Optional[str] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., image: _Optional[_Union[ImageInput, _Mapping]] = ..., features: _Optional[_Union[FeatureInput, _Mapping]] = ..., text: _Optional[_Union[TextInput, _Mapping]] = ..., signal: _Optional[_Union[SignalInput, _Mapping]] = ..., graph: _Optional[_Union[GraphInput, _Mapping]] = ..., row: _Optional[_Union[FeatureInput, _Mapping]] = ..., task: _Optional[str] = ..., measured: _Optional[_Iterable[_Union[FeatureRange, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ..., concepts: _Optional[_Iterable[str]] = ..., groups: _Optional[_Iterable[_Union[ConceptGroup, _Mapping]]] = ..., capabilities: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., versions: _Optional[_Iterable[str]] = ..., digest: _Optional[str] = ..., thresholds: _Optional[_Iterable[_Union[Threshold, _Mapping]]] = ..., referral: _Optional[_Union[Referral, _Mapping]] = ..., unchecked_concepts: _Optional[_Iterable[str]] = ..., concept_checks: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Threshold(_message.Message):
    __slots__ = ("label", "sensitivity", "threshold")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    label: str
    sensitivity: float
    threshold: float
    def __init__(self, label: _Optional[str] = ..., sensitivity: _Optional[float] = ..., threshold: _Optional[float] = ...) -> None: ...

class Referral(_message.Message):
    __slots__ = ("max_error", "least_probability")
    MAX_ERROR_FIELD_NUMBER: _ClassVar[int]
    LEAST_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    max_error: float
    least_probability: float
    def __init__(self, max_error: _Optional[float] = ..., least_probability: _Optional[float] = ...) -> None: ...

class ImageInput(_message.Message):
    __slots__ = ("height", "width")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class TextInput(_message.Message):
    __slots__ = ("max_tokens", "max_characters")
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    max_tokens: int
    max_characters: int
    def __init__(self, max_tokens: _Optional[int] = ..., max_characters: _Optional[int] = ...) -> None: ...

class SignalInput(_message.Message):
    __slots__ = ("channels", "units", "rate", "seconds", "max_bytes")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    UNITS_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedScalarFieldContainer[str]
    units: _containers.RepeatedScalarFieldContainer[str]
    rate: float
    seconds: float
    max_bytes: int
    def __init__(self, channels: _Optional[_Iterable[str]] = ..., units: _Optional[_Iterable[str]] = ..., rate: _Optional[float] = ..., seconds: _Optional[float] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class GraphInput(_message.Message):
    __slots__ = ("node_features", "edge_features", "directed", "feature_names", "max_nodes", "max_edges", "max_bytes")
    NODE_FEATURES_FIELD_NUMBER: _ClassVar[int]
    EDGE_FEATURES_FIELD_NUMBER: _ClassVar[int]
    DIRECTED_FIELD_NUMBER: _ClassVar[int]
    FEATURE_NAMES_FIELD_NUMBER: _ClassVar[int]
    MAX_NODES_FIELD_NUMBER: _ClassVar[int]
    MAX_EDGES_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    node_features: int
    edge_features: int
    directed: bool
    feature_names: _containers.RepeatedScalarFieldContainer[str]
    max_nodes: int
    max_edges: int
    max_bytes: int
    def __init__(self, node_features: _Optional[int] = ..., edge_features: _Optional[int] = ..., directed: bool = ..., feature_names: _Optional[_Iterable[str]] = ..., max_nodes: _Optional[int] = ..., max_edges: _Optional[int] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class FeatureInput(_message.Message):
    __slots__ = ("names", "ranges")
    NAMES_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    ranges: _containers.RepeatedCompositeFieldContainer[FeatureRange]
    def __init__(self, names: _Optional[_Iterable[str]] = ..., ranges: _Optional[_Iterable[_Union[FeatureRange, _Mapping]]] = ...) -> None: ...

class FeatureRange(_message.Message):
    __slots__ = ("name", "lowest", "highest", "min", "max", "unit")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOWEST_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    name: str
    lowest: float
    highest: float
    min: float
    max: float
    unit: str
    def __init__(self, name: _Optional[str] = ..., lowest: _Optional[float] = ..., highest: _Optional[float] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., unit: _Optional[str] = ...) -> None: ...

class ConceptGroup(_message.Message):
    __slots__ = ("name", "concepts", "exclusive")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    concepts: _containers.RepeatedScalarFieldContainer[str]
    exclusive: bool
    def __init__(self, name: _Optional[str] = ..., concepts: _Optional[_Iterable[str]] = ..., exclusive: bool = ...) -> None: ...

class PreviewRequest(_message.Message):
    __slots__ = ("model", "version", "image", "pixels", "signal", "graph", "frame")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: str
    image: bytes
    pixels: Pixels
    signal: Signal
    graph: bytes
    frame: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[str] = ..., image: _Optional[bytes] = ..., pixels: _Optional[_Union[Pixels, _Mapping]] = ..., signal: _Optional[_Union[Signal, _Mapping]] = ..., graph: _Optional[bytes] = ..., frame: _Optional[int] = ...) -> None: ...

class PreviewResponse(_message.Message):
    __slots__ = ("png", "nodes")
    PNG_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    png: bytes
    nodes: _containers.RepeatedCompositeFieldContainer[DrawnNode]
    def __init__(self, png: _Optional[bytes] = ..., nodes: _Optional[_Iterable[_Union[DrawnNode, _Mapping]]] = ...) -> None: ...

class DrawnNode(_message.Message):
    __slots__ = ("name", "x", "y", "radius")
    NAME_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    name: str
    x: float
    y: float
    radius: float
    def __init__(self, name: _Optional[str] = ..., x: _Optional[float] = ..., y: _Optional[float] = ..., radius: _Optional[float] = ...) -> None: ...

class GetCallerRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetCallerResponse(_message.Message):
    __slots__ = ("name", "role", "rpcs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    RPCS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    rpcs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., rpcs: _Optional[_Iterable[str]] = ...) -> None: ...

class Case(_message.Message):
    __slots__ = ("key", "case_id", "input_digest", "caller", "create_time", "status", "prediction", "corrections", "confirmation", "dissents", "superseded")
    KEY_FIELD_NUMBER: _ClassVar[int]
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    CONFIRMATION_FIELD_NUMBER: _ClassVar[int]
    DISSENTS_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDED_FIELD_NUMBER: _ClassVar[int]
    key: str
    case_id: str
    input_digest: str
    caller: str
    create_time: _timestamp_pb2.Timestamp
    status: CaseStatus
    prediction: Prediction
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    confirmation: Confirmation
    dissents: _containers.RepeatedCompositeFieldContainer[Confirmation]
    superseded: _containers.RepeatedCompositeFieldContainer[Confirmation]
    def __init__(self, key: _Optional[str] = ..., case_id: _Optional[str] = ..., input_digest: _Optional[str] = ..., caller: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., status: _Optional[_Union[CaseStatus, str]] = ..., prediction: _Optional[_Union[Prediction, _Mapping]] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., confirmation: _Optional[_Union[Confirmation, _Mapping]] = ..., dissents: _Optional[_Iterable[_Union[Confirmation, _Mapping]]] = ..., superseded: _Optional[_Iterable[_Union[Confirmation, _Mapping]]] = ...) -> None: ...

class Confirmation(_message.Message):
    __slots__ = ("number", "label", "corrections", "reviewer", "create_time")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    REVIEWER_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    number: int
    label: str
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    reviewer: str
    create_time: _timestamp_pb2.Timestamp
    def __init__(self, number: _Optional[int] = ..., label: _Optional[str] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., reviewer: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ConfirmCaseRequest(_message.Message):
    __slots__ = ("state", "key", "label", "corrections", "replaces")
    STATE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    key: str
    label: str
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    replaces: int
    def __init__(self, state: _Optional[bytes] = ..., key: _Optional[str] = ..., label: _Optional[str] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., replaces: _Optional[int] = ...) -> None: ...

class ConfirmCaseResponse(_message.Message):
    __slots__ = ("case",)
    CASE_FIELD_NUMBER: _ClassVar[int]
    case: Case
    def __init__(self, case: _Optional[_Union[Case, _Mapping]] = ...) -> None: ...

class GetCaseRequest(_message.Message):
    __slots__ = ("key", "with_input")
    KEY_FIELD_NUMBER: _ClassVar[int]
    WITH_INPUT_FIELD_NUMBER: _ClassVar[int]
    key: str
    with_input: bool
    def __init__(self, key: _Optional[str] = ..., with_input: bool = ...) -> None: ...

class GetCaseResponse(_message.Message):
    __slots__ = ("case", "state", "input")
    CASE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    case: Case
    state: bytes
    input: PredictRequest
    def __init__(self, case: _Optional[_Union[Case, _Mapping]] = ..., state: _Optional[bytes] = ..., input: _Optional[_Union[PredictRequest, _Mapping]] = ...) -> None: ...

class ListCasesRequest(_message.Message):
    __slots__ = ("model", "case_id", "caller", "status", "doubtful_first", "page_size", "page_token")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DOUBTFUL_FIRST_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    model: str
    case_id: str
    caller: str
    status: CaseStatus
    doubtful_first: bool
    page_size: int
    page_token: str
    def __init__(self, model: _Optional[str] = ..., case_id: _Optional[str] = ..., caller: _Optional[str] = ..., status: _Optional[_Union[CaseStatus, str]] = ..., doubtful_first: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListCasesResponse(_message.Message):
    __slots__ = ("cases", "next_page_token", "open_count", "confirmed_count", "disputed_count")
    CASES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    OPEN_COUNT_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_COUNT_FIELD_NUMBER: _ClassVar[int]
    DISPUTED_COUNT_FIELD_NUMBER: _ClassVar[int]
    cases: _containers.RepeatedCompositeFieldContainer[Case]
    next_page_token: str
    open_count: int
    confirmed_count: int
    disputed_count: int
    def __init__(self, cases: _Optional[_Iterable[_Union[Case, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., open_count: _Optional[int] = ..., confirmed_count: _Optional[int] = ..., disputed_count: _Optional[int] = ...) -> None: ...

class EraseCaseRequest(_message.Message):
    __slots__ = ("case_id",)
    CASE_ID_FIELD_NUMBER: _ClassVar[int]
    case_id: str
    def __init__(self, case_id: _Optional[str] = ...) -> None: ...

class EraseCaseResponse(_message.Message):
    __slots__ = ("cases", "memory_entries")
    CASES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    cases: int
    memory_entries: int
    def __init__(self, cases: _Optional[int] = ..., memory_entries: _Optional[int] = ...) -> None: ...
