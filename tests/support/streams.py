"""What the loopback proxies of the tests and the soak are built from."""

import re
from contextlib import closing, suppress


async def read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?im)^content-length: (\d+)", head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def copy(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
