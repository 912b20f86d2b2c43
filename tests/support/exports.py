"""Shopify's and Stripe's exports, as text."""

import json
from datetime import UTC, datetime, timedelta

from refund_ops.importers.formats import read_file
from refund_ops.importers.load import check, json_pieces, load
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


def printed(report):
    """As `import --json` prints it."""
    return json.loads("".join(json_pieces(report)))


def checked(files):
    return printed(check(files))


def check_texts(folder, *texts, **spelling):
    return checked([read_file(path, Spelling(**spelling)) for path in _saved(folder, texts)])


def _saved(folder, texts):
    paths = [folder / f"file{number}.txt" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return paths


async def import_texts(world, *texts):
    files = [read_file(path, Spelling()) for path in _saved(world.folder, texts)]
    return printed(await load(world.desk.ledger.database, files))
