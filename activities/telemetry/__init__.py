"""Traces, metrics and logs. None of them holds a customer's text.

A run's spans and metrics are built from the ledger when the run waits or closes, so they are
complete even if the workers that made its attempts have died.
"""

import logging
from contextlib import AsyncExitStack

from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from activities.telemetry.metrics import APPROVAL_WAIT, WAIT_BUCKETS, Metrics
from refund_agent.agent.closing import Closure
from refund_agent.core.errors import SetupError
from refund_agent.ledger import Ledger, attempts, grant_store, outbox, runs
from refund_agent.settings import Settings

log = logging.getLogger("refund_agent.run")

RUNS_AT_ONCE = 100  # few enough that their spans fit the exporter's queue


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

            self._traces = Traces(settings.otel_exporter_otlp_endpoint, ledger.installation)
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
            traced_through = await attempts.traced_through(db, run_id)
        if self._metrics:
            self._metrics.record(closure, tried)
        if self._traces and closure.terms:
            self._traces.record(closure.run, closure.terms, tried, traced_through, status)

    async def keep_up(self) -> None:
        await self.update_gauges()
        await self.trace_waiting_runs()

    async def update_gauges(self) -> None:
        if self._metrics:
            async with self._ledger.reading() as db:
                self._metrics.oldest_unknown.set(await grant_store.oldest_unconfirmed_seconds(db))
                self._metrics.undelivered.set(await outbox.count_undelivered(db))

    async def trace_waiting_runs(self) -> None:
        """Export waiting runs' spans now.

        A wait can last days, and many backends drop old spans.
        """
        if not self._traces:
            return
        async with self._ledger.reading() as db:
            for run_id, traced_through, last_id in await attempts.claim_untraced(db, RUNS_AT_ONCE):
                run = await runs.get(db, run_id)
                tried = [a for a in await attempts.of_run(db, run_id) if a.attempt_id <= last_id]
                if terms := await runs.terms_of(self._ledger, db, run):
                    self._traces.record(run, terms, tried, traced_through)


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
