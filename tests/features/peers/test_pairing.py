"""Who can pair, and which addresses a stranger's QR code can make the robot contact."""

import json

import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.utils import base64url_decode, base64url_encode
from msgspec.structs import replace

from robotd.authority.identity import Unidentified
from robotd.common.errors import Refusal, SetupError
from robotd.features.peers import papers
from robotd.features.peers.settings import PeerSettings
from robotd.gateway.catalog import Catalog
from sim.harness.daemon import free_port
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import run
from tests.features.peers.kit import ending, market

STRANGER = papers.PaperSigner(Ed25519PrivateKey.generate())


def renamed(text):
    header, body, signature = text.split(".")
    body = base64url_encode(json.dumps(json.loads(base64url_decode(body)) | {"name": "x"}).encode()).decode()
    return f"{header}.{body}.{signature}"


def test_an_invitation_works_once_and_gives_no_authority(tmp_path):
    async def main():
        async with market(tmp_path) as it:
            invitation = await it.invitation()
            assert (await it.pair(invitation))["peer"] == it.seller.key
            assert (it.seller.known(), it.buyer.known()) == ([it.buyer.key], [it.seller.key])
            (card,) = it.heard
            assert invitation[-22:].encode() not in base64url_decode(card.split(".")[1])
            assert not it.seller.gateway.authority.tokens.listing(it.seller.gateway.operator)
            with pytest.raises(Unidentified):
                it.seller.gateway.authority.identify(card, None)

            await it.seller.peers.forget(it.buyer.key, "operator")
            with pytest.raises(Refusal, match=r"peer\.invitation"):
                await it.seller.peers.answer(card)
            assert "peer.invitation" in (await it.pair(invitation))["detail"]
            late = await it.invitation(ttl_s=5)
            it.seller.sim.run(5.1)
            assert "peer.invitation" in (await it.pair(late))["detail"]
            await it.seller.restart()
            await it.buyer.restart()
            assert (it.seller.known(), it.buyer.known()) == ([], [it.seller.key])
            return invitation[-22:]

    secret = run(main())
    assert not any(secret in path.read_text() for path in tmp_path.glob("*/state/trail/*.jsonl"))


def test_an_altered_card_or_another_key_is_refused_by_either_side(tmp_path):
    async def main():
        async with market(tmp_path) as it:
            invitation = await it.invitation()
            for change in (renamed, lambda text: STRANGER.sign(papers.read(text)[0])):
                it.meddle = lambda text, answer, change=change: answer(change(text))
                assert ending(await it.pair(invitation)) == ("denied", "peer.refused")
            assert it.seller.known() == []

            for change in (
                renamed,
                lambda text: STRANGER.sign(papers.read(text)[0]),
                lambda text: it.seller.signer.sign(replace(papers.read(text)[0], proof="0" * 64)),
            ):

                async def meddle(text, answer, change=change):
                    return change(await answer(text))

                it.meddle = meddle
                assert ending(await it.pair()) == ("denied", "peer.forged")
            assert it.buyer.known() == []

    run(main())


def test_only_the_owners_addresses_are_contacted_and_no_redirect_is_followed(tmp_path):
    async def main():
        async with market(tmp_path) as it:
            invitation = await it.invitation()
            assert ending(await it.pair("hello")) == ("denied", "peer.invitation")
            for wrong in (
                invitation.replace("127.0.0.1", "localhost"),
                invitation.replace(f":{it.port}#", f":{it.port}/estop#"),
                invitation.replace(f":{it.port}#", f":{free_port()}#"),
            ):
                assert ending(await it.pair(wrong)) == ("denied", "peer.address")
            assert it.heard == []

            async def redirect(*_):
                return web.Response(status=307, headers={"Location": f"http://127.0.0.1:{it.port}/peer"})

            it.meddle = redirect
            assert ending(await it.pair(invitation)) == ("denied", "peer.unreachable")
            assert len(it.heard) == 1

    run(main())


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("http://192.0.2.7:8900", True),
        ("https://[2001:db8::7]:8900", True),
        ("http://198.51.100.7:8900", False),
        ("http://192.0.2.7:80", False),
        ("http://192.0.2.7", False),
        ("http://192.0.02.7:8900", False),
        ("http://192.0.2.7:8900@198.51.100.7:8900", False),
        ("http://192.0.2.7:8900\n", False),
        ("http://[::ffff:c633:6407]:8900", False),
        ("http://[::]:8900", False),
        ("ftp://192.0.2.7:8900", False),
    ],
)
def test_an_address_is_judged_as_a_number(address, allowed):
    assert PeerSettings("a", ("192.0.2.0/24", "::/0"), (8900,), None, 0, {}).may_contact(address) is allowed


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('networks = ["192.0.2.7/24"]', "peers.networks"),
        ('address = "http://robot.local:8900"', "peers.address"),
        ("min_reputaton = 3", "min_reputation"),
    ],
)
def test_a_mistake_in_the_config_is_named(line, named):
    with pytest.raises(SetupError, match=named):
        Lockstep(physics=False, extra=f'[peers]\nname = "a"\n{line}')


def test_an_address_that_nobody_would_be_answered_at_is_warned_of():
    config = Lockstep(physics=False, extra='[peers]\nname = "a"\naddress = "https://192.0.2.7:8900"').config
    scheme, listen = Catalog(config).survey()[1]
    assert "http://" in scheme and "`listen`" in listen
