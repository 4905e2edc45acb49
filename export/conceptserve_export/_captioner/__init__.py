"""A captioner from Hugging Face: its sentences for a data folder, and its graphs for a bundle."""

from ._graphs import captioner_files
from ._pretrained import PretrainedCaptioner
