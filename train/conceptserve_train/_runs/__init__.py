"""A run: the trained network, and the folder that stores it."""

from ._network import Network, build_backbone, build_network
from ._run import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    Run,
    RunRecord,
    begun_run,
    finish_run,
    load_run,
    open_for_training,
)
