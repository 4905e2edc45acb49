"""The server as a process: its settings, workers, signals and ports."""

from ._connections import ConnectionMeter
from ._hardware import count_gpus
from ._ports import Endpoint, port_unavailable, reserved, resolve_host
from ._settings import ENV_PREFIX, SAVE_AS_UTF8, Settings, read_settings
from ._signals import (
    ExitDeadline,
    StopEvent,
    StoppedWhileStarting,
    handle_stop_signals,
    on_stop_signal,
)
from ._workers import Workers
