"""A run: the trained network, and the folder that stores it."""

from ._run import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    Network,
    Run,
    RunRecord,
    blank_inputs,
    build_backbone,
    build_network,
    finish_run,
    load_run,
    open_for_training,
    started_run,
)
