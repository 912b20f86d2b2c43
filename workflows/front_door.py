"""A workflow that exists only to be queried. See `activities/front_door.py`."""

from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from activities import front_door
    from refund_agent.core.front_door import QUERY, WORKFLOW, HandedIn, Taken


@workflow.defn(name=WORKFLOW)
class FrontDoorWorkflow:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(timedelta(hours=1))

    @workflow.query(name=QUERY, description="For the Python client: keep a file, or join a thread.")
    def hand_in(self, parcel: HandedIn) -> Taken | None:
        """Its effect is outside the workflow's own state, so no replay depends on it."""
        return front_door.answer(workflow.info().task_queue, parcel)
