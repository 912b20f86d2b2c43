"""Delivers events. Each event has a workflow per receiver, so a dead receiver delays no other."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

with workflow.unsafe.imports_passed_through():
    from activities.messages import EVENTS_QUEUE, SLACK_QUEUE, SlackPost
    from refund_agent.ledger.outbox import Event

# Attempts are unlimited here. The activity decides when to give up, and records the event as
# undelivered.
RETRIES = RetryPolicy(maximum_interval=timedelta(minutes=30))
WORKFLOW_OF = {"webhook": "DeliverWebhook", "slack": "TellApprovers"}
REMIND_WHEN_LEFT = 0.25  # remind approvers when this share of the request's time is left


@workflow.defn
class DeliverWebhook:
    @workflow.run
    async def run(self, event: Event) -> None:
        await _deliver("post_webhook", event, event.type)


@workflow.defn
class TellApprovers:
    @workflow.run
    async def run(self, event: Event) -> None:
        if seconds_left := await _deliver("post_to_slack", SlackPost(event=event), "Tell"):
            await workflow.sleep(
                seconds_left * (1 - REMIND_WHEN_LEFT), summary="Until the reminder"
            )
            await _deliver("post_to_slack", SlackPost(event=event, reminder=True), "Remind")


async def _deliver(name: str, arg: object, summary: str) -> Any:
    return await workflow.execute_activity(
        name,
        arg,
        summary=summary,
        task_queue=workflow.info().task_queue
        + (SLACK_QUEUE if name == "post_to_slack" else EVENTS_QUEUE),
        start_to_close_timeout=timedelta(minutes=1),
        heartbeat_timeout=timedelta(seconds=10),
        retry_policy=RETRIES,
    )
