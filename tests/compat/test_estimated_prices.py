"""0.2.0 did not keep which of an export's prices were its own share-out."""

import json

from refund_agent.ledger import schema
from tests.support.exports import import_texts, shopify, table


def export(name, *prices):
    texts = [
        shopify(Name=name, **{"Lineitem name": f"Item {price}", "Lineitem price": price})
        for price in prices
    ]
    header, *_ = texts[0].splitlines()
    rows = (f"{text.splitlines()[1]},1" for text in texts)
    return "\n".join([f"{header},Lineitem quantity", *rows])


async def test_its_lines_are_estimates_until_the_export_is_imported_again(world):
    async def ranges(order_id):
        order = ((await world.desk.books(order_id)).records).order
        return [line.total_between_minor for line in order.lines]

    line = {"order_id": "3", "title": "Cup", "quantity": "1", "total": "400"}
    plain = table(line | {"line_id": "L1"}, line | {"line_id": "L2"})
    exports = export("#1", "500", "300"), export("#2", "800"), shopify(Name="#3")
    await import_texts(world, *exports, plain)
    async with world.desk.ledger.transaction() as db:
        await db.execute("alter table ledger.intents drop column awaits_customer")
        await db.execute(schema.MIGRATIONS[18].read_text())

    assert [await ranges(one) for one in "123"] == [[(0, 80_000)] * 2, [None], [None] * 2]
    await import_texts(world, json.dumps({"lines": [line | {"line_id": "L1", "sku": "C"}]}))
    assert await ranges("1") == [(0, 80_000)] * 2
    await import_texts(world, *exports)
    assert await ranges("1") == [None] * 2
