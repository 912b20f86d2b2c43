"""Shopify's and Stripe's exports, as text."""

import uuid
from datetime import UTC, datetime, timedelta

from refund_ops.importers.formats import read_file
from refund_ops.importers.load import load
from refund_ops.importers.rows import Spelling

NOW = datetime.now(UTC)
WHEN = f"{NOW - timedelta(days=3):%Y-%m-%d %H:%M:%S}"
EMAIL = "asha@example.com"


def table(*rows):
    return "\n".join(",".join(cells) for cells in [rows[0], *(row.values() for row in rows)])


def shopify(refunded="0.00", **changes):
    row = {"Name": "#1001", "Email": EMAIL, "Financial Status": "paid", "Currency": "INR"}
    row |= {"Total": "800.00", "Created at": f"{WHEN} +0000", "Refunded Amount": refunded}
    return table(row | changes)


def charge(id="ch_1", refunded="0.00", intent="", on="", **changes):
    row = {"id": id, "Created date (UTC)": WHEN, "Amount": "800.00", "Amount Refunded": refunded}
    row |= {"Currency": "inr", "Status": "Paid", "Captured": "true", "PaymentIntent ID": intent}
    return row | {"Description": "Order #1001", "Refunded date (UTC)": on} | changes


async def import_texts(world, *texts):
    paths = [world.folder / uuid.uuid4().hex for _ in texts]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return await load(world.desk.ledger.database, [read_file(path, Spelling()) for path in paths])
