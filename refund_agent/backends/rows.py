"""The one schema of a shop's rows: each table's columns, and the record that a row becomes.

The shop file, its CSVs, the order endpoint, the sample shop and the shops of tests and evals are
all read here. They differ only in how a value may be spelt, which is up to their `Fields`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypeVar

from refund_agent.backends.fields import Fields
from refund_agent.backends.goods import MAX_URL_CHARACTERS, as_code, as_label, as_note, with_goods
from refund_agent.backends.store import ShopRows
from refund_agent.core.customers import Address, Customer
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import (
    MAX_QUANTITY,
    Item,
    Line,
    PaidTo,
    Return,
    ReturnStatus,
    Shipment,
    ShipmentStatus,
    Variant,
)
from refund_agent.core.record import Json
from refund_agent.core.shop import (
    Order,
    OrderStatus,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    Tender,
    reason_named,
)

T = TypeVar("T")
Table = Literal[
    "orders", "payments", "refunds", "lines", "shipments", "returns", "customers", "variants"
]


class Columns(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str]
    amounts: Sequence[str] = ()
    dates: Sequence[str] = ()


ESTIMATE = ("total_at_least", "total_at_most")  # the bounds of a line total that is not certain
# An address is an object in JSON. In a table, each of its fields has a column.
ADDRESS = ("address", *(f"address_{name}" for name in Address.model_fields))
TABLES: dict[Table, Columns] = {
    "orders": Columns(
        ["order_id", "customer_id", "status", "total", "currency", "placed_at"],
        [
            "note",
            "goods_left",
            "cancelled_at",
            "refunded_amount",
            "outstanding_balance",
            "shipping",
            "edited_at",
            "time_zone",
            *ADDRESS,
        ],
        amounts=["total", "refunded_amount", "outstanding_balance", "shipping"],
        dates=["placed_at", "cancelled_at", "edited_at"],
    ),
    "payments": Columns(
        ["payment_id", "order_id", "amount", "currency", "status", "captured_at"],
        ["disputed", "tender", "marketplace"],
        amounts=["amount"],
        dates=["captured_at"],
    ),
    "refunds": Columns(
        ["refund_id", "payment_id", "amount", "currency", "status", "created_at"],
        # `order --json` prints `intent_id`, which is never read: only the ledger knows our refunds.
        ["note", "intent_id", "reason", "items", "to"],
        amounts=["amount"],
        dates=["created_at"],
    ),
    "lines": Columns(
        ["line_id", "order_id", "title", "quantity", "total"],
        # `order --json` prints `refunded`, which is never read: the books work it out.
        ["sku", "currency", "removed", "ships", *ESTIMATE, "refunded", "variant_id", "unit_price"],
        amounts=["total", *ESTIMATE, "unit_price"],
    ),
    "shipments": Columns(
        ["shipment_id", "order_id", "status", "shipped_at"],
        ["delivered_at", "carrier", "tracking", "tracking_url", "items"],
        dates=["shipped_at", "delivered_at"],
    ),
    "returns": Columns(
        ["return_id", "order_id", "line_id", "quantity", "status"],
        ["closed_unpaid", "exchange_for", "to", "change_id"],
    ),
    "customers": Columns(["customer_id"], ["name", *ADDRESS]),
    "variants": Columns(
        ["variant_id", "product_id", "title", "price", "currency"],
        ["options", "stock", "sku", "description"],
        amounts=["price"],
    ),
}

MAX_OPTIONS = 20
_DAYS_AGO = re.compile(r"-(\d{1,5})d(?:\+(\d{1,9})s)?")


def order_of(row: Fields) -> Order:
    return Order(
        order_id=row.order_id("order_id"),
        customer_id=row.identifier("customer_id"),
        status=row.one_of("status", OrderStatus),
        currency=(currency := row.currency("currency")),
        total_minor=row.minor("total", currency),
        placed_at=row.moment("placed_at"),
        note=as_note(row.text("note")),
        goods_left=row.flag("goods_left"),
        refunded_amount_minor=row.minor_if_any("refunded_amount", currency),
        outstanding_balance_minor=row.minor_if_any("outstanding_balance", currency),
        shipping_minor=row.minor_if_any("shipping", currency),
        cancelled_at=row.moment("cancelled_at") if row.filled("cancelled_at") else None,
        edited_at=row.moment("edited_at") if row.filled("edited_at") else None,
        time_zone=row.order_time_zone(),
        address=address_of(row),
    )


def customer_of(row: Fields) -> Customer:
    name = as_label(row.text("name")) if row.filled("name") else None
    return Customer(customer_id=row.identifier("customer_id"), name=name, address=address_of(row))


def address_of(row: Fields) -> Address | None:
    inner = row.inner_row("address")
    columns = {name: name if inner else f"address_{name}" for name in Address.model_fields}
    return address_in(inner or row, columns)


def address_in(row: Fields, columns: Mapping[str, str]) -> Address | None:
    """`columns` names the column of each field. An address that lacks a field is still the
    shop's record of where the goods go, so none is refused for that."""
    given = {name: as_code(row.text(column)) for name, column in columns.items()}
    if not any(map(row.filled, columns.values())):
        return None
    # A spreadsheet keeps a postal code's leading zero behind an apostrophe.
    given["postal_code"] = given["postal_code"].removeprefix("'")
    optional = {name: given[name] or None for name in ("line2", "region")}
    return Address.model_validate(given | optional)


def payment_of(row: Fields) -> Payment:
    return Payment(
        payment_id=row.identifier("payment_id"),
        order_id=row.order_id("order_id"),
        status=(status := row.one_of("status", PaymentStatus)),
        currency=(currency := row.currency("currency")),
        amount_minor=row.minor("amount", currency),
        captured_at=row.local_moment("captured_at") if status == "captured" else None,
        disputed=row.flag("disputed"),
        tender=row.one_of("tender", Tender) if row.filled("tender") else "card",
        marketplace=row.flag("marketplace"),
    )


def refund_of(row: Fields) -> Refund:
    return Refund(
        refund_id=row.identifier("refund_id"),
        payment_id=row.identifier("payment_id"),
        status=row.one_of("status", RefundStatus),
        currency=(currency := row.currency("currency")),
        amount_minor=row.minor("amount", currency),
        created_at=row.moment("created_at"),
        reason=reason_named(row.text("reason")),
        items=_items_of(row) or [],
        to=row.one_of("to", PaidTo) if row.filled("to") else "original",
        note=as_note(row.text("note")),
    )


def line_of(row: Fields, currency: str) -> Line:
    """`currency` is the order's."""
    if row.filled("currency") and row.currency("currency") != currency:
        raise row.refuse("currency", f"the order's currency is {currency}")
    bounds = [row.minor(column, currency) for column in estimate_columns(row)]
    return Line(
        **line_without_price(row),
        total_minor=row.minor("total", currency),
        total_between_minor=(min(bounds), max(bounds)) if bounds else None,
        unit_price_minor=row.minor("unit_price", currency) if row.filled("unit_price") else None,
    )


def line_without_price(row: Fields) -> Json:
    """The fields of a `Line` that can be read before its order, and so its currency, is known."""
    title = _title_of(row)
    quantity = row.quantity("quantity")
    removed = row.quantity("removed", least=0) if row.filled("removed") else 0
    if removed > quantity:
        why = "removed is more than quantity, which counts the units as they were bought"
        raise row.refuse("removed", why)
    return {
        "line_id": row.identifier("line_id"),
        "order_id": row.order_id("order_id"),
        "title": title,
        "sku": as_code(row.text("sku")) if row.filled("sku") else None,
        "quantity": quantity,
        "removed": removed,
        "ships": row.flag("ships", default=True),
        "variant_id": row.identifier_if_any("variant_id"),
    }


def _title_of(row: Fields) -> str:
    if not (title := as_label(row.text("title"))):
        raise row.refuse("title", "a value is needed")
    return title


def variant_of(row: Fields) -> Variant:
    options = list(row.options().items())
    if len(options) > MAX_OPTIONS:
        raise row.refuse("options", f"a variant has up to {MAX_OPTIONS} options")
    return Variant(
        variant_id=row.identifier("variant_id"),
        product_id=row.identifier("product_id"),
        title=_title_of(row),
        currency=(currency := row.currency("currency")),
        price_minor=row.minor("price", currency),
        options={as_code(name): as_code(str(value)) for name, value in options},
        stock=row.stock("stock"),
        sku=as_code(row.text("sku")) if row.filled("sku") else None,
        description=as_note(row.text("description")),
    )


def estimate_columns(row: Fields) -> Sequence[str]:
    """A line that gives one bound of its total must give both."""
    return ESTIMATE if any(map(row.filled, ESTIMATE)) else ()


def shipment_of(row: Fields) -> Shipment:
    if (items := _items_of(row)) == []:
        why = "name the parcel's items, or leave them out if it holds the whole order"
        raise row.refuse("items", why)
    url = row.text("tracking_url") if row.filled("tracking_url") else ""
    return Shipment(
        shipment_id=row.identifier("shipment_id"),
        order_id=row.order_id("order_id"),
        status=row.one_of("status", ShipmentStatus),
        shipped_at=row.local_moment("shipped_at"),
        delivered_at=row.local_moment("delivered_at") if row.filled("delivered_at") else None,
        carrier=as_label(row.text("carrier")) if row.filled("carrier") else None,
        tracking=as_code(row.code("tracking")) if row.filled("tracking") else None,
        tracking_url=as_code(url, MAX_URL_CHARACTERS) or None,
        items=items,
    )


def return_of(row: Fields) -> Return:
    return Return(
        return_id=row.identifier("return_id"),
        order_id=row.order_id("order_id"),
        line_id=row.identifier("line_id"),
        quantity=row.quantity("quantity"),
        status=row.one_of("status", ReturnStatus),
        closed_unpaid=row.flag("closed_unpaid"),
        exchange_for=row.identifier_if_any("exchange_for"),
        to=row.one_of("to", PaidTo) if row.filled("to") else "original",
    )


def _items_of(row: Fields) -> list[Item] | None:
    if (items := row.item_rows()) is None:
        return None
    units: Counter[str] = Counter()
    for item in items:
        units[item.identifier("line_id")] += item.quantity("quantity")
    if units.total() > MAX_QUANTITY:
        raise row.refuse("items", f"that is more than {MAX_QUANTITY:,} units")
    return [Item(line_id=line_id, quantity=quantity) for line_id, quantity in units.items()]


def whole_shop(tables: Mapping[Table, Sequence[Fields]]) -> ShopRows:
    """A small shop that must be complete: no id is repeated, and every row's owner is there."""
    orders = _by_id("orders", map(order_of, tables["orders"]))
    payments = _by_id("payments", map(payment_of, tables["payments"]))
    refunds = _by_id("refunds", map(refund_of, tables["refunds"]))
    shipments = _by_id("shipments", map(shipment_of, tables["shipments"]))
    returns = _by_id("returns", map(return_of, tables["returns"]))
    _require_owners(tables, {"order_id": orders, "payment_id": payments})

    shop = ShopRows([], list(payments.values()), list(refunds.values()))
    shop.customers = list(_by_id("customers", map(customer_of, tables["customers"])).values())
    shop.variants = list(_by_id("variants", map(variant_of, tables["variants"])).values())
    for order_id, order in orders.items():
        line_rows = [row for row in tables["lines"] if row.order_id("order_id") == order_id]
        order, _, orphans = with_goods(
            order,
            list(_by_id("lines", (line_of(row, order.currency) for row in line_rows)).values()),
            [one for one in shipments.values() if one.order_id == order_id],
            [one for one in returns.values() if one.order_id == order_id],
            [one for one in shop.refunds if payments[one.payment_id].order_id == order_id],
        )
        if orphans:
            kind, key, line_id = orphans[0]
            raise BadInput(f"shop, {kind} {key}: order {order_id} has no line {line_id}")
        shop.orders.append(order)
    return shop


def _by_id(table: Table, records: Iterable[T]) -> dict[str, T]:
    column, found = id_column(table), dict[str, T]()
    for record in records:
        if (key := getattr(record, column)) in found:
            raise BadInput(f"shop.{table}: two rows have the {column} {key}")
        found[key] = record
    return found


def _require_owners(
    tables: Mapping[Table, Sequence[Fields]], owners: Mapping[str, Mapping[str, object]]
) -> None:
    for table, rows in tables.items():
        for row in rows:
            if table == "refunds":
                column, key = "payment_id", row.identifier("payment_id")
            elif "order_id" in TABLES[table].required:
                column, key = "order_id", row.order_id("order_id")
            else:
                continue
            if key not in owners[column]:
                raise BadInput(f"shop.{table}: the {column} {key} is not in this shop")


def id_column(table: Table) -> str:
    return f"{table.removesuffix('s')}_id"


def with_real_times(row: Json, now: datetime) -> Json:
    """Turn times such as "-4d+3s" into real ones. That is four days before `now`, plus 3 s."""
    return row | {
        column: (now - timedelta(days=int(ago[1]), seconds=-int(ago[2] or 0))).isoformat()
        for column, value in row.items()
        if column.endswith("_at") and (ago := _DAYS_AGO.fullmatch(str(value).strip()))
    }
