"""A run counts for its key only if the referee passes it, and once."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from robotd.audit.reading import export
from robotd.audit.reputation import refereed
from robotd.authority.keys import robot_key
from robotd.common.errors import Refusal
from robotd.trail import events as ev
from sim.harness.virtual import run
from tests.features.peers.kit import ending, market
from tests.trail.kit import forge


def test_a_run_counts_once_and_an_owner_can_require_it(tmp_path):
    async def main():
        async with market(tmp_path, cents=500, buyer="min_reputation = 2") as it:
            seller, trail = it.seller, it.seller.state_dir / "trail"
            own = robot_key(seller.state_dir)

            async def credit(path):
                key, runs = refereed(path)
                return (await it.buyer.peers.credit(key, map(tuple, runs), "operator")).counted

            def edited(edit, key=own):
                return forge(trail, tmp_path / "edited.jsonl", edit, key)

            def signing_all(event):
                return [event, ev.Checkpoint("periodic", "")] if isinstance(event, ev.Outcome) else [event]

            def without(number):
                return lambda event: [] if getattr(event, "action", None) == number else [event]

            for pan in (10, 20):
                await seller.call("move_head", pan=pan, tilt=0)
            await seller.restart()
            export(trail, whole := tmp_path / "whole.jsonl")
            lines = edited(signing_all).read_bytes().splitlines(True)
            first = next(index for index, line in enumerate(lines) if b'"type":"outcome"' in line)
            (unsigned := tmp_path / "unsigned.jsonl").write_bytes(b"".join(lines[: first + 1]))
            (short := tmp_path / "short.jsonl").write_bytes(b"".join(lines[: first + 2]))
            (altered := tmp_path / "altered.jsonl").write_bytes(whole.read_bytes().replace(b"pan", b"pen"))

            def narrowed(event):
                is_grant = isinstance(event, ev.Granted)
                return [replace(event, grant=replace(event.grant, skills=frozenset())) if is_grant else event]

            for bad, why in ((unsigned, "no run"), (altered, "trail."), (edited(narrowed), "grant.skill")):
                with pytest.raises(Refusal, match=why):
                    refereed(bad)

            other = Ed25519PrivateKey.generate()

            def rekeyed(event):
                key = other.public_key().public_bytes_raw().hex()
                return [replace(event, key=key) if isinstance(event, ev.Segment) else event]

            assert await credit(whole) == 1
            await it.buyer.restart()
            assert [await credit(path) for path in (whole, short, trail)] == [0, 0, 0]
            for edit, key in ((signing_all, own), (without(1), own), (rekeyed, other)):
                assert await credit(edited(edit, key)) == 0
            assert (ending(await it.buy("a")), it.heard) == (("denied", "peer.reputation"), [])

            await seller.call("move_head", pan=0, tilt=0)
            await seller.restart()
            assert await credit(trail) == 1
            await it.buyer.peers.forget(seller.key, "operator")
            await it.pair()
            assert it.buyer.peers.info(seller.key).reputation == 2
            assert ending(await it.buy("a")) == ("reached", None)

    run(main())
