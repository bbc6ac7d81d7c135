"""The program that the MCP conformance suite runs, with its server's URL as the argument."""

import sys

from automorph_sdk.client import SyncAutomorphClient

with SyncAutomorphClient(sys.argv[1]) as client:
    for tool in client.list_tools():
        arguments = dict.fromkeys(tool["inputSchema"]["required"], 2)
        print(client.call_raw(tool["name"], arguments).data["text"])
