"""One thin module for each verb that only calls another package."""

from ._adapt import adapt_command
from ._analyze import analyze_command
from ._compare import compare_command
from ._diff import diff_command
from ._evaluate import evaluate_command
from ._export import export_command
from ._import import import_command
from ._memory import memory_command
from ._preview import preview_command
from ._rules import rules_command
from ._serve import serve_command
from ._train import train_command
from ._wrap import wrap_command
