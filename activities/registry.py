"""Every activity that a worker registers for runs."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue

from activities.changes import ChangeActivities
from activities.conversation import ConversationActivities
from activities.decide import DecideActivities
from activities.erasing import RetentionActivities
from activities.messages import ToolCall, ToolResult
from activities.reconcile import ReconcileActivities
from activities.run import RunActivities
from activities.services import Services
from activities.tools import ReadActivities

Activity = Callable[..., Any]


def run_activities(client: Client, services: Services) -> list[Activity]:
    run, changes = RunActivities(services), ChangeActivities(services)
    reads, words = ReadActivities(services), ConversationActivities(services)
    fixed: list[Activity] = [
        run.open_run,
        run.take_signal,
        run.close_run,
        DecideActivities(services).decide,
        words.review_own_words,
        words.check_wait,
        changes.send_refund,
        changes.verify_refund,
        changes.mark_stopping,
        changes.perform_action,
        changes.verify_action,
        ReconcileActivities(services, client).reconcile,
        RetentionActivities(services, client).erase_old_text,
    ]
    by_route = {
        "read": reads.read,
        "refund": changes.request,
        "draft": changes.request,
        "change": changes.request,
        "action": changes.request,
        "question": words.speak,
        "report": words.speak,
    }

    async def route(call: ToolCall) -> ToolResult:
        """By the run's own terms, as two profiles may each have a tool of one name."""
        tool = (await services.terms(call.run_id)).tool(call.name)
        return await by_route[tool.route if tool and not call.refusal else "read"](call)

    names = {name for profile in services.profiles.values() for name in profile.tools}
    return [*fixed, *(_named(name, route) for name in (*names, "refuse_call")), _any_other(route)]


def _named(name: str, handle: Callable[[ToolCall], Awaitable[ToolResult]]) -> Activity:
    @activity.defn(name=name)
    async def tool_activity(call: ToolCall) -> ToolResult:
        return await handle(call)

    return tool_activity


def _any_other(handle: Callable[[ToolCall], Awaitable[ToolResult]]) -> Activity:
    """A tool of a profile that this worker lacks. Unregistered, it would fail its run."""

    @activity.defn(dynamic=True)
    async def other_tool(args: Sequence[RawValue]) -> ToolResult:
        return await handle(activity.payload_converter().from_payload(args[0].payload, ToolCall))

    return other_tool
