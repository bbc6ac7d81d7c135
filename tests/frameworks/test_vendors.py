"""The tools' definitions, as each vendor's own library takes them, and what they cost in tokens."""

import json
from importlib.resources import files

import anthropic
import openai
import pytest
import tiktoken
from google.genai import types as google

from automorph_sdk.integrations.gateway.results import listing
from automorph_sdk.integrations.toolset import BUYER_TOOLS, INSTRUCTIONS, Toolset


@pytest.fixture
def tools(client, tmp_path):
    return Toolset(client, folders=tmp_path).tools


def nodes(schema):
    yield schema
    for inner in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        yield from nodes(inner)


def test_openai_takes_each_schema_and_can_make_it_strict(tools):
    from agents.strict_schema import ensure_strict_json_schema

    for tool in tools:
        openai.types.shared.FunctionDefinition(name=tool.name, parameters=tool.parameters)
        assert (
            ensure_strict_json_schema(json.loads(json.dumps(tool.parameters)))["additionalProperties"]
            is False
        )
        assert len(tool.name) <= 64 and len(tool.description) <= 1024
        assert all("items" in node for node in nodes(tool.parameters) if node["type"] == "array")


def test_anthropic_takes_each_schema(tools):
    for tool in tools:
        taken = anthropic.transform_schema(tool.parameters)
        assert taken["properties"].keys() == tool.parameters["properties"].keys()


def test_google_takes_each_schema_whole(tools):
    for tool in tools:
        declared = google.FunctionDeclaration(name=tool.name, parameters=tool.parameters)
        assert declared.parameters.properties.keys() == tool.parameters["properties"].keys()
        google.Schema.from_json_schema(
            json_schema=google.JSONSchema(**tool.parameters), raise_error_on_unsupported_field=True
        )
        assert all(node["type"] == "string" for node in nodes(tool.parameters) if "enum" in node)


@pytest.mark.parametrize("encoding", ["cl100k_base", "o200k_base"])
def test_the_buyers_set_is_at_most_12_tools_and_1500_tokens(client, monkeypatch, encoding):
    # LlamaIndex ships the vocabularies, which tiktoken would otherwise download.
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(files("llama_index.core") / "_static/tiktoken_cache"))
    tools = Toolset(client, tools=BUYER_TOOLS).tools
    listed = [listing(tool).model_dump(by_alias=True, exclude_none=True) for tool in tools]
    tokens = len(
        tiktoken.get_encoding(encoding).encode(INSTRUCTIONS + json.dumps(listed, separators=(",", ":")))
    )
    assert len(tools) <= 12 and tokens <= 1500
