"""The server as a process: its settings, workers, signals and ports."""

from ._hardware import count_gpus, return_free_memory
from ._settings import ENV_PREFIX, SAVE_AS_UTF8, Settings, read_settings
