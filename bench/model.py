"""A loopback Messages API that works the sample ticket, and keeps only the time of each request."""

import asyncio
import json
import time

from aiohttp import web

from tests.support.fakes.claude import FakeClaude, calls, look_ups, refund, report, use

TICKET = "Order 8472 was charged twice, and my refund has not arrived. Please investigate."
ANSWER = report(
    "Order 8472 was charged twice. Refund rf_9013 of INR 2,000.00 is still being processed.",
    findings=[
        ("Order 8472 has two captures of INR 2,000.00, pay_5531 and pay_5532.", ["call_2"]),
        ("Refund rf_9013 of INR 2,000.00 is processing.", ["call_3"]),
    ],
)
# Each job is the model's turns. A ticket's last word names its job.
JOBS = {
    "sequence": [*map(calls, look_ups("8472").blocks), ANSWER],
    "parallel": [look_ups("8472"), ANSWER],
    "long": [*[calls(use("get_order", order_id="long"))] * 39, report()],
}


class BenchModel(FakeClaude):
    async def _messages(self, request):
        body = json.loads(await request.read())
        self.requests.append(time.monotonic())
        job = body["messages"][0]["content"][0]["text"].split()[-2]
        turns = JOBS.get(job) or [calls(refund(job, f"pay_{job}_2", "2000.00"))]
        says = turns[len(body["messages"]) // 2]
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        content = [block | {"id": f"toolu_{next(self._ids)}"} for block in says.blocks]
        message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"]}
        return web.json_response(
            message | {"content": content, "stop_reason": "tool_use", "usage": says.usage}
        )
