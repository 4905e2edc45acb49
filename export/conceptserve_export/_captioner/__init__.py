"""A captioner from Hugging Face: its sentences, its tuning for a task, and its graphs."""

from ._graphs import captioner_files
from ._pretrained import PretrainedCaptioner
from ._tuning import tune_captioner
