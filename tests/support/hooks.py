"""A way into a worker's activities, for a fault at an exact moment."""

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, Interceptor


class After(Interceptor):
    """Runs `hook` once the named activity has done its work, and before Temporal hears so."""

    def __init__(self, name, hook):
        self.name, self.hook = name, hook

    def intercept_activity(self, next):
        outer = self

        class Inbound(ActivityInboundInterceptor):
            async def execute_activity(self, input):
                result = await self.next.execute_activity(input)
                if activity.info().activity_type == outer.name:
                    await outer.hook()
                return result

        return Inbound(next)
