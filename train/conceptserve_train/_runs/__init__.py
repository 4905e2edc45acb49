"""A run: the trained network, and the folder that stores it."""

from ._run import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    Network,
    Run,
    RunRecord,
    blank_example,
    blank_inputs,
    build_network,
    finish_run,
    load_run,
    open_for_training,
    read_record,
    started_run,
)
