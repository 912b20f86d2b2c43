"""The agent's Prometheus metrics, served beside the Temporal SDK's own."""

from temporalio.common import MetricMeter

from refund_agent.agent.closing import Closure
from refund_agent.core.effects import State
from refund_agent.core.grants import grants_of
from refund_agent.ledger.attempts import Attempt

APPROVAL_WAIT = "refund_agent_approval_wait_seconds"
WAIT_BUCKETS = [minutes * 60.0 for minutes in (1, 5, 15, 60, 240, 720, 1440, 2880, 4320)]


class Metrics:
    def __init__(self, meter: MetricMeter) -> None:
        self._runs = meter.create_counter("refund_agent_runs", "Closed runs, by stop reason")
        self._tokens = meter.create_counter("refund_agent_tokens", "Tokens debited by closed runs")
        self._cost = meter.create_counter(
            "refund_agent_model_cost_microusd", "Estimated model cost of closed runs"
        )
        self._wait = meter.create_histogram_float(APPROVAL_WAIT, "From request to ruling or expiry")
        self.oldest_unknown = meter.create_gauge_float(
            "refund_agent_oldest_unknown_refund_seconds", "Age of the oldest send with no outcome"
        )
        self.undelivered = meter.create_gauge(
            "refund_agent_undelivered_events", "Events with an open case, that can be sent again"
        )

    def record(self, closure: Closure, attempts: list[Attempt]) -> None:
        terms = closure.terms
        labels = {"profile": terms.profile if terms else "unopened"}
        self._runs.add(1, labels | {"stop_reason": closure.report.status.value})
        if terms and terms.model:
            model_labels = labels | {"model": terms.model}
            self._tokens.add(closure.run.tokens, model_labels)
            self._cost.add(sum(attempt.cost_microusd or 0 for attempt in attempts), model_labels)
        for leg in (grant.legs[-1] for grant in grants_of(closure.legs)):
            unanswered = leg.state == State.EXPIRED and leg.needs_approval
            if ended := leg.decided_at or (leg.expires_at if unanswered else None):
                self._wait.record(max(0, (ended - leg.created_at).total_seconds()), labels)
