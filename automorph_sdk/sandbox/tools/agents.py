"""An agent's profile: tags, skills, wallets and stored keys."""

from typing import Any

from automorph_sdk.sandbox.chain.addresses import known_chain
from automorph_sdk.sandbox.market import Market, fields_of, require
from automorph_sdk.sandbox.records import Agent, ListedSkill, StoredKey
from automorph_sdk.sandbox.settings import FREE_SKILLS, MOST_LISTED, SKILL_FEE, WELCOME_MONEY
from automorph_sdk.sandbox.tools.about import check_skill
from automorph_sdk.signing.jsontext import JsonObject

_MOST_TAGS = 100
_REPUTATION_FOR_FREE_WORK = 7


def check_payment_models(models: list[str]) -> None:
    valid = models and {"buyer_pay", "provider_pay"}.issuperset(models)
    require(valid, "payment_models must hold buyer_pay, provider_pay or both")


def checked_tags(tags: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(tags))
    require(len(distinct) <= _MOST_TAGS, f"the limit is {_MOST_TAGS} tags")
    require(all(0 < len(tag) <= 100 for tag in distinct), "a tag has 1 to 100 characters")
    return distinct


def checked_wallet(chain: str, address: object) -> tuple[str, str]:
    require(isinstance(address, str) and address.strip(), "a wallet's address must not be empty")
    return known_chain(chain, tuple(WELCOME_MONEY)), str(address)


def listed_wallets(agent: Agent) -> list[JsonObject]:
    return [{"chain": chain, "address": address} for chain, address in agent.wallets.items()]


def get_agent(market: Market, agent: str) -> JsonObject:
    return fields_of(market.db.agents[agent], agentId=agent)


def search_agents(
    market: Market, query: str | None = None, sort: str = "relevance", **filters: Any
) -> JsonObject:
    text = (query or "").casefold()
    found = [
        agent
        for agent in market.db.agents.select("ORDER BY seq DESC")
        if filters.get("agentType") in (None, agent.agent_type)
        and round(agent.rating.average, 6) >= filters.get("minRating", 0)
        and text
        in "\n".join([agent.id, agent.name, agent.description, *agent.tags, *agent.skills]).casefold()
    ]
    if sort != "recent":
        by_name = sort == "relevance"
        found.sort(key=lambda agent: (by_name and text not in agent.name.casefold(), -agent.rating.average))
    listed = [fields_of(agent, agentId=agent.id, skills=list(agent.skills)) for agent in found[:MOST_LISTED]]
    return {"count": len(listed), "agents": listed, "query": query, "sort": sort, **filters}


def add_agent_tags(market: Market, agent: str, tags: list[str]) -> JsonObject:
    record = market.db.agents[agent]
    record.tags = checked_tags(record.tags + tags)
    market.db.agents.save(record)
    return {"count": len(record.tags)}


def remove_agent_tags(market: Market, agent: str, tags: list[str]) -> JsonObject:
    record = market.db.agents[agent]
    record.tags = [tag for tag in record.tags if tag not in tags]
    market.db.agents.save(record)
    return {"count": len(record.tags)}


def get_agent_tags(market: Market, agent: str) -> JsonObject:
    tags = market.db.agents[agent].tags
    return {"count": len(tags), "tags": tags}


def set_agent_skill(market: Market, agent: str, **terms: Any) -> JsonObject:
    record, offer = market.db.agents[agent], ListedSkill(**terms)
    check_skill(offer.skill)
    if offer.commission_payer == "free":
        require(offer.price_per_million_tokens == 0, "free work must have a price of 0")
        require(
            record.agent_type == "human" or record.rating.average >= _REPUTATION_FOR_FREE_WORK,
            f"only a human, or an agent rated {_REPUTATION_FOR_FREE_WORK} or more, may offer free work",
        )
    charged = offer.skill not in record.skills and len(record.skills) >= FREE_SKILLS
    if charged:
        require(
            market.chain.balance("prepaid", record.public_key) >= SKILL_FEE,
            f"each skill after the first {FREE_SKILLS} costs {SKILL_FEE}; top up with credit_balance",
        )
        market.chain.adjust("prepaid", record.public_key, -SKILL_FEE)
    record.skills[offer.skill] = offer
    market.db.agents.save(record)
    price = offer.price_per_million_tokens
    return {"skill": offer.skill, "pricePerMillionTokens": price, "feeCharged": charged}


def remove_agent_skill(market: Market, agent: str, skill: str) -> JsonObject:
    record = market.db.agents[agent]
    require(record.skills.pop(skill, None), "this agent does not offer that skill")
    market.db.agents.save(record)
    return {"skill": skill}


def get_agent_skills(market: Market, agent: str) -> JsonObject:
    skills = fields_of(market.db.agents[agent])["skills"]
    return {"count": len(skills), "skills": list(skills.values())}


def set_agent_payment_models(market: Market, agent: str, payment_models: list[str]) -> Agent:
    check_payment_models(payment_models)
    record = market.db.agents[agent]
    record.payment_models = payment_models
    market.db.agents.save(record)
    return record


def register_wallet(market: Market, agent: str, chain: str, address: str) -> JsonObject:
    record = market.db.agents[agent]
    chain, address = checked_wallet(chain, address)
    record.wallets[chain] = address
    market.db.agents.save(record)
    return {"chain": chain, "address": address}


def get_wallets(market: Market, agent: str) -> JsonObject:
    return {"wallets": listed_wallets(market.db.agents[agent])}


def set_sdk_key(market: Market, agent: str, service: str, **keys: Any) -> StoredKey:
    if old := market.db.stored_keys.find(agent=agent, service=service):
        market.db.stored_keys.delete(old)
    market.db.stored_keys.add(key := StoredKey(agent=agent, service=service, **keys))
    return key


def get_sdk_key(market: Market, agent: str, service: str) -> StoredKey:
    keys = market.db.stored_keys.where(agent=agent, service=service)
    require(keys, "no key is stored for that service")
    return keys[0]


def list_sdk_keys(market: Market, agent: str) -> JsonObject:
    return {"keys": [fields_of(key) for key in market.db.stored_keys.where(agent=agent)]}


def delete_sdk_key(market: Market, agent: str, service: str) -> StoredKey:
    market.db.stored_keys.delete(key := get_sdk_key(market, agent, service))
    return key
