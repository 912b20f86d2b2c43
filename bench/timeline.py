"""Where a run's time goes, by the server's own timestamps."""

from collections import Counter
from itertools import pairwise
from statistics import median

from temporalio.api.enums.v1 import EventType


async def timeline_ms(client, workflow_ids):
    """For each kind of stretch, the median over the workflows of its sum in one."""
    sums = [
        _stretches(await client.get_workflow_handle(one).fetch_history()) for one in workflow_ids
    ]
    return {name: median(one[name] for one in sums) for name in sums[0]}


def _stretches(history):
    sums, names = Counter(), {}
    tasks = [
        e for e in history.events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    ]
    for before, event in pairwise(history.events):
        if event.HasField("activity_task_scheduled_event_attributes"):
            names[event.event_id] = (
                event.activity_task_scheduled_event_attributes.activity_type.name
            )
        if event.HasField("activity_task_completed_event_attributes"):
            name = names[event.activity_task_completed_event_attributes.scheduled_event_id]
        elif event in tasks:
            ends = {tasks[0].event_id: "first task", tasks[-1].event_id: "last task"}
            name = ends.get(event.event_id, "other tasks")
        else:
            name = "in the server"
        sums[name] += (event.event_time.ToNanoseconds() - before.event_time.ToNanoseconds()) / 1e6
    return sums
