"""OpenTelemetry traces. The library is loaded only by a server that has somewhere to send them."""

import os
import time

from conceptserve_runtime._common import PreconditionError
from conceptserve_server._call import Call


class Traces:
    """Sends a span for each call, under the caller's `traceparent`. No case's data is in one."""

    def __init__(self, endpoint: str) -> None:
        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
            from opentelemetry.sdk.resources import Resource
            from opentelemetry.sdk.trace import TracerProvider
            from opentelemetry.sdk.trace.export import BatchSpanProcessor
            from opentelemetry.trace import SpanKind, StatusCode
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
        except ImportError:
            raise PreconditionError(
                "`traces_endpoint` needs the `traces` extra. "
                "In conceptserve's folder, run: pip install '.[traces]'"
            ) from None
        self._kind, self._failed = SpanKind.SERVER, StatusCode.ERROR
        name = os.environ.get("OTEL_SERVICE_NAME", "conceptserve")
        self._provider = TracerProvider(resource=Resource.create({"service.name": name}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=3)))
        self._tracer = self._provider.get_tracer("conceptserve")
        self._propagator = TraceContextTextMapPropagator()
        self._system_keys = ["rpc.system.name"]
        # OpenTelemetry's own switch, for queries that still use the deprecated name.
        if "rpc/dup" in os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", ""):
            self._system_keys.append("rpc.system")

    def record(self, call: Call, status: str, seconds: float) -> str:
        """Makes the span of a call that has ended, and returns its trace's id."""
        end = time.time_ns()
        headers = {name: call.peer.header(name) for name in ("traceparent", "tracestate")}
        span = self._tracer.start_span(
            call.rpc,
            self._propagator.extract(headers),
            self._kind,
            {
                **dict.fromkeys(self._system_keys, call.peer.system),
                "rpc.method": call.rpc,
                "conceptserve.status": status,
                "conceptserve.model": call.model,
                "conceptserve.request_id": call.request_id,
            },
            start_time=end - round(seconds * 1e9),
        )
        if status != "OK":
            span.set_status(self._failed, status)
        span.end(end)
        return f"{span.get_span_context().trace_id:032x}"

    def close(self) -> None:
        """Sends what is left."""
        self._provider.shutdown()
