from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PredictRequest(_message.Message):
    __slots__ = ("model", "image", "features", "pixels", "known_model_id", "frame")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    KNOWN_MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    model: str
    image: bytes
    features: _struct_pb2.Struct
    pixels: Pixels
    known_model_id: str
    frame: int
    def __init__(self, model: _Optional[str] = ..., image: _Optional[bytes] = ..., features: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., pixels: _Optional[_Union[Pixels, _Mapping]] = ..., known_model_id: _Optional[str] = ..., frame: _Optional[int] = ...) -> None: ...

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
    __slots__ = ("prediction", "state")
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    state: bytes
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ..., state: _Optional[bytes] = ...) -> None: ...

class InterveneRequest(_message.Message):
    __slots__ = ("state", "corrections", "known_model_id")
    STATE_FIELD_NUMBER: _ClassVar[int]
    CORRECTIONS_FIELD_NUMBER: _ClassVar[int]
    KNOWN_MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    state: bytes
    corrections: _containers.RepeatedCompositeFieldContainer[Correction]
    known_model_id: str
    def __init__(self, state: _Optional[bytes] = ..., corrections: _Optional[_Iterable[_Union[Correction, _Mapping]]] = ..., known_model_id: _Optional[str] = ...) -> None: ...

class InterveneResponse(_message.Message):
    __slots__ = ("prediction",)
    PREDICTION_FIELD_NUMBER: _ClassVar[int]
    prediction: Prediction
    def __init__(self, prediction: _Optional[_Union[Prediction, _Mapping]] = ...) -> None: ...

class Correction(_message.Message):
    __slots__ = ("name", "present", "probability", "text")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    name: str
    present: bool
    probability: float
    text: str
    def __init__(self, name: _Optional[str] = ..., present: bool = ..., probability: _Optional[float] = ..., text: _Optional[str] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("model", "model_id", "prediction_id", "label", "classes", "concepts", "packed")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    PREDICTION_ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    model: str
    model_id: str
    prediction_id: str
    label: str
    classes: _containers.RepeatedCompositeFieldContainer[NamedProbability]
    concepts: _containers.RepeatedCompositeFieldContainer[NamedProbability]
    packed: PackedProbabilities
    def __init__(self, model: _Optional[str] = ..., model_id: _Optional[str] = ..., prediction_id: _Optional[str] = ..., label: _Optional[str] = ..., classes: _Optional[_Iterable[_Union[NamedProbability, _Mapping]]] = ..., concepts: _Optional[_Iterable[_Union[NamedProbability, _Mapping]]] = ..., packed: _Optional[_Union[PackedProbabilities, _Mapping]] = ...) -> None: ...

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
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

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
    __slots__ = ("name", "model_id", "family", "precision", "device", "image", "features", "classes", "concepts", "groups", "capabilities")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODEL_ID_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    model_id: str
    family: str
    precision: str
    device: str
    image: ImageInput
    features: FeatureInput
    classes: _containers.RepeatedScalarFieldContainer[str]
    concepts: _containers.RepeatedScalarFieldContainer[str]
    groups: _containers.RepeatedCompositeFieldContainer[ConceptGroup]
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., model_id: _Optional[str] = ..., family: _Optional[str] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., image: _Optional[_Union[ImageInput, _Mapping]] = ..., features: _Optional[_Union[FeatureInput, _Mapping]] = ..., classes: _Optional[_Iterable[str]] = ..., concepts: _Optional[_Iterable[str]] = ..., groups: _Optional[_Iterable[_Union[ConceptGroup, _Mapping]]] = ..., capabilities: _Optional[_Iterable[str]] = ...) -> None: ...

class ImageInput(_message.Message):
    __slots__ = ("height", "width")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class FeatureInput(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class ConceptGroup(_message.Message):
    __slots__ = ("name", "concepts", "exclusive")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    concepts: _containers.RepeatedScalarFieldContainer[str]
    exclusive: bool
    def __init__(self, name: _Optional[str] = ..., concepts: _Optional[_Iterable[str]] = ..., exclusive: bool = ...) -> None: ...
