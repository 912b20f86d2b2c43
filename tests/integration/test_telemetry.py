"""Traces, metrics and logs of real runs, and the limits that workers share."""

import gzip
import json
import re
import socket
from pathlib import Path

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.fakes.claude import Fails, calls, diligent, refund, use
from tests.support.fakes.receiver import Receiver
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import eventually

PRIVATE = "Zanzibar"


def spans_in(collector):
    spans = []
    for headers, body in collector.posts:
        body = gzip.decompress(body) if headers.get("Content-Encoding") == "gzip" else body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans += [span for scope in resource.scope_spans for span in scope.spans]
    return spans


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


async def test_a_run_gives_one_trace_its_metrics_and_json_logs_with_no_customer_text(world):
    collector = await world.exits.enter_async_context(Receiver())
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    world.set(otel_exporter_otlp_endpoint=collector.url, metrics_address=address)
    stripe = await world.use_gateway(FakeStripe())
    stripe.fail_next("500")
    await world.add_order("1", "2000.00", note=PRIVATE)
    await world.use_model(
        Fails(529), calls(use("get_order", order_id="1")), calls(refund("1")), calls(use(PRIVATE))
    )
    world.change_profile(steps=3)
    await world.spawn_worker()
    waiting = await world.run(f"Order 1 was charged twice. I am in {PRIVATE}.")

    def stretches():
        return [span for span in spans_in(collector) if span.name == "invoke_agent refund"]

    [root] = await eventually(stretches)  # while it waits, as that may take days
    assert len(spans_in(collector)) == len(waiting["attempts"]) + 1
    run = await world.approve(waiting)
    await eventually(lambda: "refund_agent.stop_reason" in attributes(stretches()[-1]))
    spans, later = spans_in(collector), stretches()[1:]
    assert len(spans) == len(run["attempts"]) + len(stretches())
    assert {span.trace_id for span in spans} == {root.trace_id}
    assert {span.parent_span_id for span in later} == {root.span_id}
    assert {span.parent_span_id for span in spans} == {b"", *(s.span_id for s in stretches())}
    assert later[0].start_time_unix_nano > root.end_time_unix_nano
    assert attributes(root)["gen_ai.conversation.id"] == run["run_id"]
    failed, answered = spans[2:4]  # after the two reads that code makes first
    assert "gen_ai.usage.cache_write.input_tokens" in attributes(answered)
    assert failed.name == answered.name == "chat claude-sonnet-5-6"
    assert attributes(failed)["error.type"] == "UNAVAILABLE"
    assert attributes(answered)["gen_ai.usage.input_tokens"] == 900
    assert "execute_tool issue_refund" in {span.name for span in spans}

    async def scraped():
        async with httpx2.AsyncClient(trust_env=False) as http:
            text = (await http.get(f"http://{address}/metrics")).text
        return text if value(text, "oldest_unknown_refund_seconds") else None

    def value(text, name):
        return sum(map(float, re.findall(rf"(?m)^refund_agent_{name}(?:{{.*}})? (\S+)$", text)))

    metrics = await eventually(scraped)
    assert 'stop_reason="budget_exhausted"' in metrics
    assert (value(metrics, "runs_total"), value(metrics, "tokens_total")) == (1, 3000)
    assert value(metrics, "model_cost_microusd_total") == 8400
    assert value(metrics, "approval_wait_seconds_count") == 1
    alerts = (Path(__file__).parents[2] / "deploy" / "alerts.yml").read_text()
    assert all(name in metrics for name in re.findall(r"refund_agent_\w+", alerts))

    log = (world.folder / "worker-0.log").read_text()
    _, *of_run = map(json.loads, log.splitlines())
    assert {line["run_id"] for line in of_run} == {run["run_id"]}
    assert PRIVATE not in log + metrics + str(spans)


async def test_the_daily_ceiling_stops_model_requests_before_it_is_passed(world):
    world.set(daily_model_usd="0.08")  # one request reserves about 0.075, and costs 0.0028
    model = await world.use_model(calls(use("search_policy", query="refund")))
    run = await world.run()
    [(spent,)] = await world.sql("select microusd from ledger.model_spend")

    assert (run["status"], "DAILY_MODEL_USD" in run["detail"]) == ("budget_exhausted", True)
    assert 0 < spent == 2800 * len(model.requests) < 80_000
    await world.restart_worker()
    assert (await world.run(decider="rules", text="How do refunds work?"))["status"] == "completed"


async def test_only_model_calls_go_to_the_queue_that_has_the_rate_limit(world):
    world.set(model_requests_per_second=50)
    await world.add_order("1", "500.00")
    await world.use_model(diligent)
    run = await world.run()
    history = await (await world.handle(run["run_id"])).fetch_history()

    scheduled = [event.activity_task_scheduled_event_attributes for event in history.events]
    throttled = {
        one.activity_type.name for one in scheduled if one.task_queue.name.endswith("-model")
    }
    assert (throttled, run["status"]) == ({"decide"}, "completed")
