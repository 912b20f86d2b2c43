"""A loopback Messages API for the sample ticket. Of a request it keeps the time and the size."""

import asyncio
import json
import time

from aiohttp import web

from refund_ops.testing.claude import is_review
from tests.support.fakes.claude import FakeClaude, calls, look_ups, picks, refund, use, verdict

TICKET = "Order 8472 was charged twice, and my refund has not arrived. Please investigate."
ANSWER = picks("charged_twice:8472", "refund_processing:rf_9013")
WORDS = "Thank you for telling us, and for your patience.\n\n{outcome}"
# Each job is the model's turns. A ticket's last word names its job.
JOBS = {
    "usual": [calls(ANSWER)],
    "letter": [calls(picks(*ANSWER["input"]["say"], customer_message=WORDS))],
    "sequence": [*map(calls, [*look_ups("8472").blocks, ANSWER])],
    "parallel": [look_ups("8472"), calls(ANSWER)],
    "long": [*[calls(use("get_order", order_id="long"))] * 39, calls(picks("order_placed:long"))],
}
AS_SENT = {"ensure_ascii": False, "separators": (",", ":")}


def _turn_for(body):
    job = body["messages"][0]["content"][0]["text"].partition("</customer_ticket>")[0].split()[-1]
    return (JOBS.get(job) or [calls(refund(job), picks())])[len(body["messages"]) // 2]


class BenchModel(FakeClaude):
    characters = cached_characters = 0  # the latter are the same in every run's request

    async def _messages(self, request):
        body = json.loads(text := await request.text())
        self.characters += len(text)
        self.requests.append(time.monotonic())
        self.cached_characters += len(json.dumps([body["system"], body["tools"]], **AS_SENT))
        says = verdict() if is_review(body) else _turn_for(body)
        if self.delay_seconds:
            await asyncio.sleep(self.delay_seconds)
        content = [block | {"id": f"toolu_{next(self._ids)}"} for block in says.blocks]
        message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"]}
        return web.json_response(
            message | {"content": content, "stop_reason": "tool_use", "usage": says.usage}
        )
