import json
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from automorph_sdk import Identity, InvalidArgumentsError, StoreError, generate_key_pair
from automorph_sdk.client.profile import Profile, SavedAgent


def new_agent():
    return SavedAgent(
        "é", Identity(generate_key_pair()["privateKey"], "id", generate_key_pair()["publicKey"]), "sandbox"
    )


def test_an_identity_is_private_and_never_replaced(home):
    profile, agent = Profile(), new_agent()
    profile.save(agent)
    with pytest.raises(InvalidArgumentsError, match="already has an agent"):
        profile.save(new_agent())
    assert profile.load() == agent
    assert [path.stat().st_mode & 0o777 for path in (home, profile.identity_path)] == [0o700, 0o600]
    assert [path.name for path in profile.directory.iterdir()] == ["identity.json"]


def test_racing_registrations_reserve_one_key():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: Profile().reserve_key(), range(8)))) == 1
    with pytest.raises(InvalidArgumentsError, match="another key"):
        Profile().reserve_key(generate_key_pair()["privateKey"])


def test_a_file_saved_again_on_windows_opens():
    profile, agent = Profile(), new_agent()
    profile.save(agent)
    profile.identity_path.write_text(profile.identity_path.read_text(), "utf-8-sig", newline="\r\n")
    assert profile.load() == agent


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: json.dumps(saved)[:-1], "not valid JSON"),
        (lambda saved: json.dumps(saved | {"version": 3}), "version is 3"),
        (lambda saved: json.dumps(saved | {"serverPublicKey": None}), "no serverPublicKey"),
        (lambda saved: json.dumps(saved | {"privateKey": saved["privateKey"][2:]}), "64 hex digits"),
    ],
)
def test_damage_is_named_and_the_key_is_not(damage, cause):
    profile, agent = Profile(), new_agent()
    profile.save(agent)
    profile.identity_path.write_text(damage(json.loads(profile.identity_path.read_text())))
    with pytest.raises(StoreError, match=cause) as refusal:
        profile.load()
    assert agent.identity.private_key[2:] not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("name", ["..", "a/b", "x" * 65])
def test_a_profile_name_is_never_a_path(name):
    with pytest.raises(InvalidArgumentsError, match="profile name"):
        Profile(name)
