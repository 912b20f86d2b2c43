"""How many of a customer's later messages a run takes."""

MAX_MESSAGES = 500
# Temporal terminates a workflow whose history grows too large, so only this many are signalled
# whole. The ledger keeps the rest.
MAX_SIGNALLED = 60

TOO_MANY_MESSAGES = (
    f"The run has had {MAX_MESSAGES} messages. It takes no more, and sends no refund or action, "
    "since the customer can no longer stop one. A person has to take the ticket over."
)


def is_full(messages: int) -> bool:
    return messages >= MAX_MESSAGES
