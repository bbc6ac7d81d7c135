"""The OpenTelemetry SDK, collecting in memory. Its providers can be set only once in a process."""

import functools

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Telemetry:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(max_spans=10_000), InMemoryMetricReader()
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        trace.set_tracer_provider(provider)
        metrics.set_meter_provider(MeterProvider([self._metrics]))

    def spans(self, trace_id):
        return [span for span in self._spans.get_finished_spans() if span.context.trace_id == trace_id]

    def figures(self, name):
        """Collect now, and return a gauge's or counter's values by their labels."""
        data = self._metrics.get_metrics_data()
        scopes = (
            [scope for resource in data.resource_metrics for scope in resource.scope_metrics] if data else []
        )
        points = [p for scope in scopes for m in scope.metrics if m.name == name for p in m.data.data_points]
        return {tuple(point.attributes.values()): point.value for point in points}


telemetry = functools.cache(Telemetry)
