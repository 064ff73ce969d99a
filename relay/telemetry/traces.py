"""One OpenTelemetry span a request. Needs the `otel` extra; set up by OTEL_* variables."""

import os

from aiohttp import web
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from relay.model import Outcome, Record

_NOT_ERRORS = (Outcome.COMPLETED, Outcome.REJECTED, Outcome.CLIENT_LEFT, Outcome.STOPPED)


class Traces:
    def __init__(self) -> None:
        defaults = Resource.create({"service.name": "relay", "process.pid": os.getpid()})
        resource = defaults.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("relay")
        self._propagator = TraceContextTextMapPropagator()
        self._spans: dict[Record, Span] = {}

    def begin(self, request: web.BaseRequest, record: Record) -> None:
        parent = self._propagator.extract(request.headers)
        self._spans[record] = self._tracer.start_span(record.method, parent, SpanKind.SERVER)

    def traceparent_line(self, record: Record) -> bytes:
        """Makes the upstream's spans children of this one."""
        carrier: dict[str, str] = {}
        self._propagator.inject(carrier, set_span_in_context(self._spans[record]))
        return f"traceparent: {carrier['traceparent']}\r\n".encode() if carrier else b""

    def end(self, record: Record) -> None:
        span = self._spans.pop(record)
        span.update_name(f"{record.method} {record.route}".strip())
        attributes: dict[str, str | int] = {
            "http.request.method": record.method,
            "http.response.status_code": record.status,
            "http.response.body.size": record.sent,
            "url.path": record.path[:512].decode("ascii", "backslashreplace"),
            "relay.route": record.route,
            "relay.request_id": record.request_id,
            "relay.outcome": record.outcome.value,
            "relay.tenant": record.identity.tenant if record.identity else "",
        }
        span.set_attributes({name: value for name, value in attributes.items() if value})
        if record.outcome not in _NOT_ERRORS or record.status >= 500:
            span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
