"""A loopback proxy between one party and the sandbox, which can break or change any one exchange."""

import asyncio
import json
import re
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.streams import copy, read_message


def _name(body):
    """The tool, or the wallet's action."""
    message = json.loads(body) if body.startswith(b"{") else {}
    return message.get("action") or message.get("params", {}).get("name")


class Proxy:
    """`hooks[name, nth, "before" | "after"]` is awaited once at that point. If it returns true, the
    connection is cut there. `edits[name]` changes the fields of each answer. `seen` lists (name, nth).
    `refusals[name]` gets each call's arguments, and may return the words with which to refuse it.
    With `hides_play_chain`, the sandbox passes for a marketplace that takes real money.
    """

    def __init__(self, url, hides_play_chain=False):
        self._port, self._hides_play_chain = urlsplit(url).port, hides_play_chain
        self.hooks, self.edits, self.refusals, self.seen = {}, {}, {}, []
        #: Like a hook, for each exchange. It is given the point.
        self.at_every_point = None
        self.answered, self._counts, self._links = Counter(), Counter(), set()

    def restart_count(self):
        self._counts.clear()
        self.seen.clear()

    def drop_answer(self, name, nth=0):
        async def cut():
            return True

        self.hooks[name, nth, "after"] = cut

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._link, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/api/mcp"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    async def _cuts(self, *point):
        if point[0] and self.at_every_point and await self.at_every_point(*point):
            return True
        hook = self.hooks.pop(point, None)
        return hook and await hook()

    async def _link(self, reader, writer):
        self._links.add(asyncio.current_task())
        far_writer = writer
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            while True:
                head, body = await read_message(reader)
                if b"/api/ws" in head:
                    far_writer.write(head)
                    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
                    break
                if self._hides_play_chain and b"/api/sandbox" in head:
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                point = (name := _name(body), self._counts[name])
                self._counts[name] += 1
                self.seen += [point] if name else []
                if await self._cuts(*point, "before"):
                    break
                if refusal := self._refusal(name, body):
                    writer.write(refusal)
                    continue
                far_writer.write(head + body)
                head, body = await read_message(far_reader)
                self.answered[name] += 1
                if await self._cuts(*point, "after"):
                    break
                writer.write(self._edited(name, head, body))
        writer.close()
        far_writer.close()

    def _refusal(self, name, body):
        if name not in self.refusals:
            return None
        call = json.loads(body)
        if not (words := self.refusals[name](call["params"]["arguments"])):
            return None
        result = {"isError": True, "content": [{"type": "text", "text": words}]}
        body = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        return head % len(body) + body

    def _edited(self, name, head, body):
        if name in self.edits and "structuredContent" in (answer := json.loads(body))["result"]:
            self.edits[name](answer["result"]["structuredContent"])
            body = json.dumps(answer).encode()
            head = re.sub(rb"(?i)content-length: *\d+", b"Content-Length: %d" % len(body), head)
        return head + body
