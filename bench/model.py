"""A loopback Messages API for the sample ticket. Of a request it keeps the time and the size."""

import asyncio
import json
import time

from aiohttp import web

from tests.support.fakes.claude import FakeClaude, calls, look_ups, picks, refund, use

TICKET = "Order 8472 was charged twice, and my refund has not arrived. Please investigate."
ANSWER = picks("charged_twice:8472", "refund_processing:rf_9013")
# Each job is the model's turns. A ticket's last word names its job.
JOBS = {
    "usual": [calls(ANSWER)],
    "sequence": [*map(calls, [*look_ups("8472").blocks, ANSWER])],
    "parallel": [look_ups("8472"), calls(ANSWER)],
    "long": [*[calls(use("get_order", order_id="long"))] * 39, calls(picks("order_placed:long"))],
}


class BenchModel(FakeClaude):
    characters = 0

    async def _messages(self, request):
        body = json.loads(text := await request.text())
        self.characters += len(text)
        self.requests.append(time.monotonic())
        job = body["messages"][0]["content"][0]["text"].split()[-2]
        turns = JOBS.get(job) or [calls(refund(job), picks())]
        says = turns[len(body["messages"]) // 2]
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        content = [block | {"id": f"toolu_{next(self._ids)}"} for block in says.blocks]
        message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"]}
        return web.json_response(
            message | {"content": content, "stop_reason": "tool_use", "usage": says.usage}
        )
