"""The server's log, as plain lines or as JSON."""

import json
import logging
from datetime import UTC, datetime

from conceptserve_server._process import Settings


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logs(settings: Settings, level: int | None = None) -> None:
    """Sets the log's format. A worker starts with no logging, and is given its parent's `level`."""
    if level is not None or settings.log_format == "json":
        logging.basicConfig(format="%(message)s")
    if level is not None:
        logging.getLogger("conceptserve_server").setLevel(level)
    if settings.log_format == "json":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(_JsonFormatter())
