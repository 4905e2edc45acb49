"""What every package needs: errors, array types, names, files, cores, memory and progress."""

from ._arrays import FLOAT, Flags, Floats, Indices, Inputs, Pixels, Row
from ._cpus import usable_cpus
from ._errors import (
    BundleError,
    ConceptError,
    DeviceError,
    DeviceFailedError,
    InvalidInputError,
    NotFoundError,
    OutOfRangeError,
    PreconditionError,
    describe_invalid,
    quoted,
    suggestion,
)
from ._files import cache_folder, read_file, replace_file, replace_folder, require_new_folder
from ._heap import keeping_freed_memory, return_free_memory, share_one_heap
from ._progress import ProgressBar, track
from ._spelling import TRUTH_WORDS, same_name, same_value
