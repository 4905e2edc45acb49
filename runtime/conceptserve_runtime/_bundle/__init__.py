"""A bundle on disk: its manifest, schema and checksums. Nothing here loads ONNX Runtime."""

from ._archive import holds_bundle, is_archive
from ._captioning import CAPTIONER_FILES, PICTURE_FILE, VOCABULARY_FILE, WORDS_FILE, Captioning
from ._folder import Bundle, check_destination, read_bundle, read_manifest, write_bundle
from ._formats import TOKENIZER_FILE, GraphFormat, SignalFormat, TextFormat
from ._manifest import (
    ENCODER_FILE,
    HASHED_FILES,
    HEAD_FILE,
    MANIFEST_FILE,
    SELFTEST_FILE,
    Control,
    Manifest,
    Precision,
    Rule,
)
from ._measures import Measure
from ._operating import AllowedRange, FeatureRange, Referral, Threshold
from ._preprocessing import LATEST_EDITION, Preprocessing, SampleRange
from ._schema import DISCOVERED, GROUP_SEPARATOR, Group, Origin, Schema, TaskName
