"""The OpenAPI document as a page. It shows no data, so it needs no sign-in."""

from fastapi import APIRouter, Request, Response
from markupsafe import Markup

from refund_agent.core.record import Json
from refund_ops.web.pages import render

router = APIRouter()


@router.get("/docs")
async def reference(request: Request) -> Response:
    base_url = str(request.base_url)
    return render("reference.html", spec=request.app.openapi(), type_of=type_of, base_url=base_url)


def type_of(schema: Json) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(map(type_of, schema["anyOf"]))
    if "enum" in schema:
        return Markup(" | ").join(schema["enum"])
    if "items" in schema:
        return Markup("list of ") + type_of(schema["items"])
    return Markup.escape(schema.get("format") or schema.get("type", "any"))
