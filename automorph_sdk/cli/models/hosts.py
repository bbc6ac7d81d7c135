"""The block that adds the gateway to an MCP host, in each host's own format."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from automorph_sdk.common.home import home_directory

TOKEN_VARIABLE = "AUTOMORPH_GATEWAY_TOKEN"
_PATH_VARIABLES = ("AUTOMORPH_JOURNAL_KEY", "AUTOMORPH_KEY_FILE", "AUTOMORPH_PASSPHRASE_FILE")
#: These may hold a secret, so a block refers to them by name.
_SECRET_VARIABLES = (
    "AUTOMORPH_TOKEN", "AUTOMORPH_STORE", "AUTOMORPH_PASSPHRASE", "AUTOMORPH_STORAGE", "AUTOMORPH_NOTIFY_URL",
    "AUTOMORPH_NOTIFY_SECRET",
)  # fmt: skip


class Host(NamedTuple):
    file: str
    section: str = "mcpServers"
    #: How it refers to a variable of its environment, if it can.
    variable: str | None = "${%s}"
    #: The transports whose entries have a `type`.
    typed: tuple[str, ...] = ("stdio", "http")


ANY_HOST = "other"
HOSTS = {
    "claude-desktop": Host(
        "~/Library/Application Support/Claude/claude_desktop_config.json (macOS) or "
        r"%APPDATA%\Claude\claude_desktop_config.json (Windows)",
        variable=None,
        typed=(),
    ),
    "claude-code": Host(".mcp.json, in the project's folder"),
    "cursor": Host(
        "~/.cursor/mcp.json, or .cursor/mcp.json for one project", variable="${env:%s}", typed=("stdio",)
    ),
    "vscode": Host(".vscode/mcp.json, in the workspace", section="servers", variable="${env:%s}"),
    ANY_HOST: Host("the host's MCP settings", typed=("http",)),
}


def find_host(name: str) -> Host:
    """Take "VS Code" and "claude_desktop" too."""
    by_letters = {known.replace("-", ""): host for known, host in HOSTS.items()}
    if host := by_letters.get("".join(filter(str.isalpha, name.lower()))):
        return host
    raise click.BadParameter(f"{name!r} is none of {', '.join(HOSTS)}", param_hint="--print-config")


def absolute(path: str | Path) -> str:
    """A host starts the command in a folder, and with a PATH, of its own."""
    return str(Path(path).expanduser().absolute())


def stdio_block(host: Host, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the block that runs `automorph gateway WORDS`, and the variables that must be filled in."""
    environment = {"AUTOMORPH_HOME": absolute(home_directory())}
    environment |= {name: absolute(path) for name in _PATH_VARIABLES if (path := os.environ.get(name))}
    if "--wallet" in words and (folders := os.environ.get("PYTHONPATH")):
        environment["PYTHONPATH"] = os.pathsep.join(map(absolute, folders.split(os.pathsep)))
    if (store := os.environ.get("AUTOMORPH_STORE")) and "://" not in store:
        environment["AUTOMORPH_STORE"] = absolute(store)
    secret = [name for name in _SECRET_VARIABLES if os.environ.get(name) and name not in environment]
    environment |= {name: (host.variable or "<your %s>") % name for name in secret}
    # -P keeps the host's working folder, where a model may write, off the import path.
    entry = {"command": sys.executable, "args": ["-P", "-m", "automorph_sdk", "gateway", *words]}
    return _block(host, "stdio", entry | {"env": environment}), [] if host.variable else secret


def http_block(host: Host, port: int) -> dict[str, Any]:
    if not host.variable:  # Nor could it keep a token out of its file.
        raise click.UsageError("this host's file takes only servers on stdio, so leave out --http")
    if not port:
        raise click.UsageError("a host needs a fixed --port")
    headers = {"Authorization": f"Bearer {host.variable % TOKEN_VARIABLE}"}
    return _block(host, "http", {"url": f"http://127.0.0.1:{port}/mcp", "headers": headers})


def _block(host: Host, transport: str, entry: dict[str, Any]) -> dict[str, Any]:
    return {host.section: {"automorph": ({"type": transport} if transport in host.typed else {}) | entry}}
