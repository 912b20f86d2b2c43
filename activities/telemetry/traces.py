"""One OpenTelemetry trace for each run, with the GenAI attribute names."""

import os
from datetime import datetime
from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from refund_agent.core.budget import StopReason
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Observation, Turn
from refund_agent.ledger.attempts import Attempt
from refund_agent.ledger.closing import Closure

Attributes = dict[str, Any]


class Traces:
    def __init__(self, endpoint: str) -> None:
        service = os.environ.get("OTEL_SERVICE_NAME", "refund-agent")
        self._provider = TracerProvider(resource=Resource.create({"service.name": service}))
        exporter = OTLPSpanExporter(f"{endpoint.rstrip('/')}/v1/traces")
        self._provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
        self._tracer = self._provider.get_tracer("refund_agent")

    def close(self) -> None:
        self._provider.shutdown()

    def record(self, closure: Closure, attempts: list[Attempt]) -> None:
        run, terms, status = closure.run, closure.terms, closure.report.status
        if not terms:
            return
        about_run = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": terms.profile,
            "gen_ai.conversation.id": run.run_id,
            "refund_agent.decider": terms.decider,
            "refund_agent.stop_reason": status.value,
        }
        name = f"invoke_agent {terms.profile}"
        root = self._tracer.start_span(
            name, Context(), attributes=about_run, start_time=_ns(run.received_at)
        )
        for attempt in attempts:
            name, attributes = _describe(terms, attempt)
            kind = SpanKind.CLIENT if name.startswith("chat") else SpanKind.INTERNAL
            span = self._tracer.start_span(
                name,
                set_span_in_context(root),
                kind,
                attributes,
                start_time=_ns(attempt.started_at),
            )
            span.set_status(StatusCode.UNSET if attempt.outcome == "ok" else StatusCode.ERROR)
            span.end(_ns(attempt.finished_at or attempt.started_at))
        root.set_status(StatusCode.ERROR if status == StopReason.FAILED else StatusCode.UNSET)
        root.end(_ns(run.now))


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
        # A name that the model made up could be any text.
        name = attempt.name if attempt.kind == "gate" or terms.may_run(attempt.name) else "unknown"
        attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": attempt.call_id}
        return f"execute_tool {name}", attributes | {"gen_ai.operation.name": "execute_tool"}
    if not terms.model:
        return f"decide {terms.decider}", attributes
    attributes |= {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": terms.model,
    }
    if attempt.outcome == "ok" and attempt.result:
        reply = Turn.model_validate_json(attempt.result).reply
        attributes |= {
            "gen_ai.response.model": reply.model,
            "gen_ai.usage.input_tokens": reply.usage.total - reply.usage.output_tokens,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write_tokens,
        }
    return f"chat {terms.model}", attributes


def _ns(moment: datetime) -> int:
    return int(moment.timestamp() * 1e6) * 1000
