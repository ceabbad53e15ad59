"""A FastMCP server for the gateway's tests. It serves Streamable HTTP on the port in argv[1], or else stdio."""

import sys

from fastmcp import Context, FastMCP
from pydantic import BaseModel

EMAIL = "li.wei@example.com"

server = FastMCP("fastmcp-test")


class Customer(BaseModel):
    id: int
    email: str


@server.tool
def get_customer(customer_id: int) -> Customer:
    """Return a result with structured content."""
    return Customer(id=customer_id, email=EMAIL)


@server.tool
async def echo_text(text: str, context: Context) -> str:
    """Send a progress notification, and return text."""
    await context.report_progress(1, 2, f"asking {EMAIL}")
    return text


@server.resource("test://notes")
def read_notes() -> str:
    return f"ask {EMAIL}"


if len(sys.argv) > 1:
    server.run(transport="http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
else:
    server.run(show_banner=False)
