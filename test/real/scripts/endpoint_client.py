"""Makes the given calls on an endpoint with the official Python client, and prints the results and the tool names.

To sign in, it prints the authorization URL to standard error and reads the code and the state from standard input.
"""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientMetadata
from token_storage import MemoryTokenStorage


async def print_authorization_url(url):
    print(url, file=sys.stderr, flush=True)


async def read_code_and_state():
    code, state = (await asyncio.to_thread(input)).split()
    return code, state


async def run_calls(url, calls):
    metadata = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/callback"], token_endpoint_auth_method="none")
    auth = OAuthClientProvider(url, metadata, MemoryTokenStorage(), print_authorization_url, read_code_and_state)
    async with (
        httpx.AsyncClient(auth=auth, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        for call in json.loads(calls):
            print((await session.call_tool(call["name"], call["arguments"])).model_dump_json())
        print(*(tool.name for tool in (await session.list_tools()).tools))


asyncio.run(run_calls(*sys.argv[1:]))
