"""HTTP: the metrics page and the health probes."""

from ._probes import metrics_endpoint
