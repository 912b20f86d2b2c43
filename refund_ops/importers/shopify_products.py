"""Shopify's products export: a row for each variant, with the product's own columns on one."""

from collections.abc import Iterable, Iterator

from refund_agent.backends.goods import as_code, as_label, as_note
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Variant
from refund_agent.core.money import to_minor
from refund_agent.core.record import Json, Record
from refund_agent.intake.markup import from_html
from refund_ops.importers.rows import Row, Sheet, grouped
from refund_ops.importers.tables import Layout

_OPTIONS = [(f"Option{number} name", f"Option{number} value") for number in (1, 2, 3)]
_NO_OPTION = "Default Title"  # the one option of a product that has none
STOCK = "Inventory quantity"
_SELLS_WITHOUT_STOCK = "Continue selling when out of stock"
LAYOUT = Layout(
    "Shopify products",
    ["URL handle", "Title", "Price"],
    [
        *(column for option in _OPTIONS for column in option),
        "Description",
        "Status",
        "SKU",
        "Inventory tracker",
        STOCK,
        _SELLS_WITHOUT_STOCK,
    ],
    amounts=["Price"],
    renamed={
        "Handle": "URL handle",
        "Body (HTML)": "Description",
        "Variant SKU": "SKU",
        "Variant Price": "Price",
        "Variant Inventory Tracker": "Inventory tracker",
        "Variant Inventory Qty": STOCK,
        "Variant Inventory Policy": _SELLS_WITHOUT_STOCK,
    },
)


class UnpricedVariant(Record):
    """The export names no currency, so a price can be read only once the orders are loaded."""

    fields: Json
    price: str

    def priced(self, currency: str) -> Variant:
        try:
            price_minor = to_minor(self.price, currency)
        except ValueError as error:
            raise BadInput(
                f"The price {self.price} of {self.fields['title']} is not in {currency}: {error}. "
                "Give --currency. Nothing was loaded."
            ) from None
        return Variant(**self.fields, price_minor=price_minor, currency=currency)


def variant_id_of(sku: str | None, name: str) -> str:
    """Neither export has Shopify's own ids. Both have the SKU, and the name that a line shows."""
    return sku or name


def variants_in(sheet: Sheet, rows: Iterable[Row]) -> Iterator[UnpricedVariant]:
    for of_product in grouped(sheet, rows, lambda row: row.value("URL handle")):
        head = next((row for row in of_product if row.filled("Title")), of_product[0])
        yield from (_variant(head, row) for row in of_product if not _is_a_picture(row))


def _is_a_picture(row: Row) -> bool:
    return not any(row.filled(name) for name in ("Price", "SKU", _OPTIONS[0][1]))


def _variant(head: Row, row: Row) -> UnpricedVariant:
    options = {
        as_code(head.text(name)): as_code(row.text(value))
        for name, value in _OPTIONS
        if row.text(value) not in ("", _NO_OPTION)
    }
    title = as_label(" - ".join(filter(None, [head.value("Title"), " / ".join(options.values())])))
    sku = as_code(row.text("SKU")).removeprefix("'") or None
    fields = {
        "variant_id": variant_id_of(sku, title),
        "product_id": as_code(head.text("URL handle")),
        "title": title,
        "options": options,
        "stock": _stock(head, row),
        "sku": sku,
        "description": as_note(from_html(head.text("Description"))),
    }
    return UnpricedVariant(fields=fields, price=row.major("Price"))


def _stock(head: Row, row: Row) -> int | None:
    if head.text("Status").lower() in ("draft", "archived"):  # it is not for sale
        return 0
    is_untracked = row.has("Inventory tracker") and not row.filled("Inventory tracker")
    if is_untracked or row.text(_SELLS_WITHOUT_STOCK).lower() in ("continue", "true"):
        return None
    return row.stock(STOCK)
