"""Traces, metrics and logs. None of them holds a customer's text.

A run's trace and metrics are drawn from the ledger when it closes, so they are whole even when
the workers that made its attempts are dead.
"""

import logging
from contextlib import AsyncExitStack

from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from activities.telemetry.metrics import APPROVAL_WAIT, WAIT_BUCKETS, Metrics
from refund_agent.core.errors import SetupError
from refund_agent.ledger import Ledger, attempts
from refund_agent.ledger.closing import Closure
from refund_agent.money import store
from refund_agent.settings import Settings

log = logging.getLogger("refund_agent.run")


class Telemetry:
    def __init__(self, settings: Settings, ledger: Ledger, exits: AsyncExitStack) -> None:
        self._ledger = ledger
        self.runtime = (
            _serve_metrics(settings.metrics_address) if settings.metrics_address else None
        )
        self._metrics = Metrics(self.runtime.metric_meter) if self.runtime else None
        self._traces = None
        if settings.otel_exporter_otlp_endpoint:
            from activities.telemetry.traces import Traces  # the SDK is slow to import

            self._traces = Traces(settings.otel_exporter_otlp_endpoint)
            exits.callback(self._traces.close)

    async def run_closed(self, closure: Closure) -> None:
        if not closure.is_new:
            return
        run_id, status = closure.run.run_id, closure.report.status
        log.info("Run closed as %s.", status, extra={"run_id": run_id})
        if not (self._metrics or self._traces):
            return
        async with self._ledger.reading() as db:
            tried = await attempts.of_run(db, run_id)
        for sink in (self._metrics, self._traces):
            if sink:
                sink.record(closure, tried)

    async def update_gauges(self) -> None:
        if self._metrics:
            async with self._ledger.reading() as db:
                self._metrics.oldest_unknown.set(await store.oldest_unconfirmed_seconds(db))


def _serve_metrics(address: str) -> Runtime:
    config = PrometheusConfig(
        bind_address=address,
        counters_total_suffix=True,
        histogram_bucket_overrides={APPROVAL_WAIT: WAIT_BUCKETS},
    )
    try:
        return Runtime(telemetry=TelemetryConfig(metrics=config))
    except (RuntimeError, ValueError) as error:
        raise SetupError(
            f"Metrics cannot be served at {address} ({error}). Set REFUND_AGENT_METRICS_ADDRESS "
            "to a free one, such as 127.0.0.1:9464."
        ) from None
