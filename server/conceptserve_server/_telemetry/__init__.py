"""What the server tells its operator: metrics, logs and traces."""

from ._logs import configure_logs
from ._metrics import Metrics
from ._traces import Traces
