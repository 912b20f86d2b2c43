"""A shop's webhook receiver."""

import base64
import hmac

from tests.support.fakes.receiver import Receiver

KEY = b"a key of thirty-two bytes, exact"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


def is_signed(headers, body):
    """By the Standard Webhooks specification, without the library that signed it."""
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    return headers["webhook-signature"] == f"v1,{expected}"


async def webhook(world, *statuses):
    receiver = await world.exits.enter_async_context(Receiver(*statuses))
    world.set(webhook_url=f"{receiver.url}/hook?key=url-secret", webhook_secret=SECRET)
    return receiver
