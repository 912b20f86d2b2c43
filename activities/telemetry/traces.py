"""One OpenTelemetry trace for each run, with the GenAI attribute names.

Each stretch of work between two waits is an `invoke_agent` span. The first is the trace's root.
"""

import hashlib
import os
from datetime import datetime
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from refund_agent.core.budget import StopReason
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import REVIEW, DeciderResponse, Observation, Turn, Verdict
from refund_agent.ledger.attempts import Attempt

Attributes = dict[str, Any]


class _RunIdGenerator(RandomIdGenerator):
    """Derives a root span's ids from its run, so that any worker can add to the trace later."""

    root: SpanContext | None = None

    def generate_trace_id(self) -> int:
        return self.root.trace_id if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.root.span_id if self.root else super().generate_span_id()


class Traces:
    def __init__(self, endpoint: str, installation: str = "") -> None:
        self._installation, self._ids = installation, _RunIdGenerator()
        service = os.environ.get("OTEL_SERVICE_NAME", "refund-agent")
        resource = Resource.create({"service.name": service})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        exporter = OTLPSpanExporter(f"{endpoint.rstrip('/')}/v1/traces")
        self._provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
        self._tracer = self._provider.get_tracer("refund_agent")

    def close(self) -> None:
        self._provider.shutdown()

    def record(
        self,
        run: Run,
        terms: Terms,
        attempts: list[Attempt],
        traced_through: int,
        status: StopReason | None = None,
    ) -> None:
        """Export the attempts after `traced_through`. No `status` means that the run is waiting."""
        attempts = [attempt for attempt in attempts if attempt.attempt_id > traced_through]
        about_run = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": terms.profile,
            "gen_ai.conversation.id": run.run_id,
            "refund_agent.decider": terms.decider,
        }
        if status:
            about_run["refund_agent.stop_reason"] = status.value
        name, ids = f"invoke_agent {terms.profile}", self._root_of(run.run_id)
        if traced_through:
            parent = set_span_in_context(NonRecordingSpan(ids))
            began = attempts[0].started_at if attempts else run.now
        else:
            parent, began, self._ids.root = Context(), run.received_at, ids
        root = self._tracer.start_span(
            name, parent, attributes=about_run, start_time=_nanoseconds(began)
        )
        self._ids.root = None
        for attempt in attempts:
            name, attributes = _describe(terms, attempt)
            kind = SpanKind.CLIENT if name.startswith("chat") else SpanKind.INTERNAL
            span = self._tracer.start_span(
                name,
                set_span_in_context(root),
                kind,
                attributes,
                start_time=_nanoseconds(attempt.started_at),
            )
            span.set_status(StatusCode.UNSET if attempt.outcome == "ok" else StatusCode.ERROR)
            span.end(_nanoseconds(attempt.finished_at or attempt.started_at))
        root.set_status(StatusCode.ERROR if status == StopReason.FAILED else StatusCode.UNSET)
        root.end(_nanoseconds(run.now))

    def _root_of(self, run_id: str) -> SpanContext:
        digest = hashlib.sha256(f"{self._installation}/{run_id}".encode()).digest()
        trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])
        return SpanContext(trace_id, span_id, True, TraceFlags(TraceFlags.SAMPLED))


def _describe(terms: Terms, attempt: Attempt) -> tuple[str, Attributes]:
    attributes: Attributes = {
        "refund_agent.kind": attempt.kind,
        "refund_agent.attempt": attempt.attempt,
        "refund_agent.outcome": attempt.outcome,
    }
    if attempt.outcome != "ok":
        error = Observation.model_validate_json(attempt.result).error if attempt.result else None
        attributes["error.type"] = error.code.value if error else "unknown"
    if attempt.kind != "model":
        # A tool name that the model made up could hold any text, so it is not exported.
        name = attempt.name if attempt.kind == "gate" or terms.may_run(attempt.name) else "unknown"
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": attempt.call_id}
        return f"execute_tool {name}", attributes | {"gen_ai.operation.name": "execute_tool"}
    if not terms.model:
        return f"decide {terms.decider}", attributes
    is_review = attempt.name == REVIEW
    model = (terms.review_model if is_review else None) or terms.model
    attributes |= {
        "refund_agent.review": is_review,
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": model,
    }
    if attempt.outcome == "ok" and attempt.result:
        reply: Verdict | DeciderResponse = (
            Verdict.model_validate_json(attempt.result)
            if is_review
            else Turn.model_validate_json(attempt.result).reply
        )
        attributes |= {
            "gen_ai.response.model": reply.model,
            "gen_ai.usage.input_tokens": reply.usage.total - reply.usage.output_tokens,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": reply.usage.cache_write_tokens,
        }
    return f"chat {model}", attributes


def _nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1e6) * 1000
