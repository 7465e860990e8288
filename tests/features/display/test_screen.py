"""Whose tap it is, and when content counts as shown."""

import asyncio

import pytest

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.envelope.grant import Grant
from robotd.features.display.screen import BLANK, MAX_WAITING, Content, Screen
from robotd.features.display.settings import DisplaySettings

ANN, BOB = (Caller(name, Grant("any")) for name in ("ann#1", "bob#2"))
QUESTION = Content("prompt", "Tea?", options=("Yes", "No"))


@pytest.fixture
def ended():
    return set()


@pytest.fixture
def screen(ended):
    def confirm(caller):
        if caller.id in ended:
            raise Refusal("token.revoked", "")

    return Screen(DisplaySettings(), confirm, draw_s=0.05)


def refusal(screen, version, option):
    with pytest.raises(Refusal) as caught:
        screen.touch(version, option)
    return caught.value.code


def test_the_last_tap_goes_once_to_the_asker_whatever_others_then_show(screen):
    version = screen.show(ANN, QUESTION).version
    assert screen.take(ANN) is None
    screen.touch(version, "Yes")
    screen.touch(version, "No")
    screen.show(BOB, QUESTION)
    screen.show(BOB, BLANK)
    assert screen.take(BOB) is None
    assert screen.take(ANN).option == "No"
    assert screen.take(ANN) is None


def test_a_tap_needs_the_prompt_now_showing_and_one_of_its_options(screen):
    assert refusal(screen, screen.now().version, "Yes") == "display.stale"
    first, second = (screen.show(ANN, QUESTION).version for _ in range(2))
    assert refusal(screen, first, "Yes") == "display.stale"
    assert refusal(screen, second, "yes") == "display.option"
    assert refusal(screen, screen.show(ANN, Content("text", "Yes")).version, "Yes") == "display.stale"
    assert screen.take(ANN) is None


def test_content_and_taps_end_with_their_callers_authority(screen, ended):
    version = screen.show(ANN, QUESTION).version
    screen.touch(version, "Yes")
    ended.add(ANN.id)
    assert refusal(screen, version, "Yes") == "display.stale"
    assert (screen.now().what, screen.take(ANN)) == (BLANK, None)
    with pytest.raises(Refusal):
        screen.show(ANN, QUESTION)


def test_a_wait_ends_with_one_tap_for_one_call_and_only_a_few_may_wait(screen):
    async def main():
        version = screen.show(ANN, QUESTION).version
        waits = [asyncio.create_task(screen.wait_for_tap(ANN, 60)) for _ in range(MAX_WAITING)]
        await asyncio.sleep(0)
        with pytest.raises(Refusal, match="wait for a tap"):
            await screen.wait_for_tap(ANN, 60)
        screen.touch(version, "No")
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        screen.show(BOB, BLANK)
        assert [tap.option for tap in await asyncio.gather(*waits) if tap] == ["No"]
        assert await screen.wait_for_tap(ANN, 60) is None

    asyncio.run(main())


def test_only_the_screens_word_on_that_very_content_counts_as_drawn(screen):
    async def fate(meanwhile):
        showing = screen.show(ANN, QUESTION)
        asyncio.get_running_loop().call_soon(meanwhile, showing.version)
        return await screen.fate(showing)

    async def main():
        assert await fate(lambda _: None) == "absent"
        with screen.panel():
            assert await fate(lambda version: screen.drew(version, True)) == "drawn"
            assert await fate(lambda version: screen.drew(version, False)) == "failed"
            assert await fate(lambda version: screen.drew(version - 1, True)) == "slow"
            assert await fate(lambda _: screen.show(BOB, BLANK)) == "replaced"

    asyncio.run(main())
