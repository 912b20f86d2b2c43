"""Who a customer is, and where their goods go."""

from refund_agent.core.record import Json, Record, Stored


class Address(Record):
    line1: str
    line2: str | None = None
    city: str
    region: str | None = None
    postal_code: str  # empty where the country has none
    country: str

    def row(self) -> Json:
        return self.model_dump(exclude_none=True)

    def on_one_line(self) -> str:
        return ", ".join(filter(None, self.row().values()))


class Customer(Record):
    customer_id: str
    name: str | None = None
    address: Stored[Address | None] = None  # the account's, which new orders start with

    def row(self) -> Json:
        return self.model_dump(exclude_none=True)
