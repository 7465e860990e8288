"""Today's gateway, on the release's config and state folder, knows all that the release knew."""

import json
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from robotd.audit.verify import verify
from robotd.authority.clock import Clocks
from robotd.authority.identity import Unidentified
from robotd.authority.store import Store
from robotd.config.load import load_config
from robotd.envelope.capsule import to_capsule
from robotd.features.lookups.feature import LookupsFeature
from robotd.features.peers.store import PeerStore
from robotd.features.recipes.feature import RecipesFeature
from robotd.gateway.assembly import Gateway
from robotd.gateway.catalog import Catalog
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualLink, run
from tests.released.kit import KEY, OPERATOR_TOKEN, RELEASED, assert_holds, restored, stored

ANSWERS = stored(RELEASED / "answers.json")
DAY_S = 86400
ENDED_AT = 1798906795.75
LAST_CHECKPOINT = "113:155fce32fd1b0c972c1addee133da839e251e19133621b2a4ac92ade9a2c552e"


@pytest.fixture
def home(tmp_path):
    return restored(tmp_path) / "robot"


def plain(value):
    return json.loads(msgspec.json.encode(value))


def as_written(grant):
    """With each range as a pair."""
    text = json.dumps(to_capsule(grant))
    return json.loads(text, object_hook=lambda it: [it["min"], it["max"]] if "min" in it else it)


def test_every_key_of_the_config_is_in_force(home):
    config, written = load_config(home / "robotd.toml"), stored(home / "robotd.toml")
    assert config.warnings == ()
    same = ("allowed_hosts", "start_pose", "rate_hz", "watchdog_ms", "trail_cap_mib", "floors", "gpio")
    assert_holds(config, {key: written[key] for key in same})
    assert (config.host, config.port, config.tls) == ("127.0.0.1", 33891, None)
    assert config.buses == {bus: str(home / name) for bus, name in written["buses"].items()}
    assert_holds(config.calibration, stored(home / "calibration.json"))
    assert (config.description.name, len(config.description.motors)) == ("xlerobot", 16)
    assert_holds(as_written(config.grant), stored(home / "ceiling.toml"))
    assert_holds(as_written(config.local_grant), stored(home / "local.json"))

    def with_paths(table, *keys):
        return table | {key: str(home / table[key]) for key in keys}

    secret, offer = written["lookups"]["secrets"]["home"], written["peers"]["offers"]["nod"]
    wanted = {key: written[key] for key in ("places", "surfaces", "markers", "voice", "fleet", "drivers")} | {
        "cameras": written["cameras"],
        "vision": with_paths(written["vision"], "token_file"),
        "display": with_paths(written["display"], "media"),
        "learning": with_paths(written["learning"], "policies", "datasets"),
        "recipes": str(home / "recipes"),
        "lookups": written["lookups"] | {"secrets": {"home": with_paths(secret, "file")}},
        "peers": written["peers"] | {"offers": {"nod": offer | {"grant": {"skills": ["move_head"]}}}},
    }
    assert_holds(config.tables, wanted)
    assert config.tables["cameras"]["head"]["lens"]["calibrated"]


def test_a_day_later_it_has_every_token_skill_and_peer_and_carries_the_trail_on(home):
    config = load_config(home / "robotd.toml")
    # These would start a process and call the arbiter. They left nothing in the state folder.
    features = tuple(name for name in config.features if name not in ("drivers", "fleet"))
    catalog = Catalog(replace(config, features=features))
    clocks = Clocks(monotonic=lambda: 100.0, wall=lambda: ENDED_AT + DAY_S, boot_id=lambda: "a later boot")

    async def main():
        gateway = Gateway(catalog, VirtualLink(Lockstep(physics=False)), clocks)
        try:
            operator = gateway.authority.identify(OPERATOR_TOKEN, None)
            check_tokens(gateway.authority, operator)
            for skill in ("read_grant", "read_room", "teach_list", "list_peers"):
                assert_holds(plain(await gateway.dispatch.call(operator, skill, {})), ANSWERS[skill], skill)
            for feature, key in ((RecipesFeature, "recipes"), (LookupsFeature, "lookups")):
                found, unread = catalog.feature(feature).folder.listing(operator)
                assert_holds(plain({key: found, "unread": unread}), ANSWERS[key], key)
        finally:
            await gateway.close_features()
            gateway.log.close()

    run(main())
    verdict = verify(home / "state", KEY.public_key(), LAST_CHECKPOINT)
    assert verdict.ok and verdict.checkpoint_matched and verdict.events > 113


def check_tokens(authority, operator):
    assert authority.store.warning is None
    found = authority.tokens.listing(operator)
    for token, then in zip(found, ANSWERS["tokens"], strict=True):
        assert_holds(token, {key: then[key] for key in then.keys() - {"expires_in_s", "spent", "allows"}})
        assert plain(authority.budgets.spent(token.id)) == pytest.approx(then["spent"], abs=0.001)
    assert found[0].expires_in_s == pytest.approx(ANSWERS["tokens"][0]["expires_in_s"] - DAY_S, abs=60)

    assert authority.identify(ANSWERS["issued"]["helper"], None).id == ANSWERS["tokens"][0]["caller"]
    with pytest.raises(Unidentified) as refusal:
        authority.identify(ANSWERS["issued"]["guest"], None)
    assert refusal.value.code == "token.revoked"


def test_a_purchase_keeps_its_price_and_its_receipt(home):
    with closing(Store(home / "state")) as store:
        (purchase,) = PeerStore(store).purchases.values()
    assert (purchase.caller, purchase.cents) == (ANSWERS["tokens"][0]["caller"], 40)
    assert (
        f'"papers":["{purchase.order}","{purchase.receipt}"]'
        in (home / "state/trail/0000000001.jsonl").read_text()
    )
