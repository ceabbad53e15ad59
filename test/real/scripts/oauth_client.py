"""The official Python client with OAuth, controlled through JSON lines on standard input and output.

It prints {"authorize": URL} and reads the callback URL. Then it reads tool names, and prints each call's outcome.
"""

import asyncio
import json
import sys
from urllib.parse import parse_qs, urlparse

import httpx
from mcp import ClientSession, McpError
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from token_storage import MemoryTokenStorage


async def read_line():
    return (await asyncio.to_thread(sys.stdin.readline)).strip()


async def print_authorization_url(url):
    print(json.dumps({"authorize": url}), flush=True)


async def read_callback():
    query = parse_qs(urlparse(await read_line()).query)
    return query["code"][0], query["state"][0]


async def run_calls(url, redirect_uri):
    metadata = OAuthClientMetadata(client_name="Python", redirect_uris=[redirect_uri])
    auth = OAuthClientProvider(url, metadata, MemoryTokenStorage(), print_authorization_url, read_callback)
    async with (
        httpx.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        while name := await read_line():
            tools = [tool.name for tool in (await session.list_tools()).tools]
            try:
                outcome = await session.call_tool(name, {})
            except McpError as error:
                outcome = error.error
            print(json.dumps({"tools": tools, "outcome": outcome.model_dump(mode="json")}), flush=True)


asyncio.run(run_calls(*sys.argv[1:]))
