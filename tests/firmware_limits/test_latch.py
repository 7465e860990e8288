"""Every short history of the latch, against the rules as the docs give them."""

import itertools

from firmware_limits.latch import Cause, Latch

BUTTON, MUTE = Cause("estop", "The button."), Cause("servo.mute", "No answer.")


def test_it_starts_unable_to_move():
    latch = Latch(7)
    assert (latch.state, latch.cause, latch.permits(7)) == ("disabled", None, False)


def test_a_command_sent_before_a_stop_is_void_after_reset_and_enable():
    latch = Latch(0)
    assert latch.enable(0) and latch.permits(1)
    latch.stop(BUTTON)
    assert latch.reset(2) and latch.enable(3)
    assert [latch.permits(epoch) for epoch in range(6)] == [False, False, False, False, True, False]


def test_a_reset_does_not_clear_a_stop_that_the_operator_has_not_seen():
    latch = Latch(0)
    latch.stop(BUTTON)
    seen = latch.epoch
    latch.stop(MUTE)
    assert not latch.reset(seen)
    assert (latch.state, latch.cause) == ("stopped", BUTTON)


def test_every_history_of_four_events():
    allowed = {"reset": ("stopped", "disabled"), "enable": ("disabled", "enabled")}
    events = [BUTTON, MUTE, "disable", *itertools.product(allowed, (-1, 0, 1))]
    for history in itertools.product(events, repeat=4):
        latch, state, cause, epoch = Latch(5), "disabled", None, 5
        for event in history:
            changed = True
            if isinstance(event, Cause):
                latch.stop(event)
                state, cause = "stopped", cause or event
            elif event == "disable":
                latch.disable()
                state = "stopped" if cause else "disabled"
            else:
                request, skew = event
                changed = state == allowed[request][0] and not skew
                assert getattr(latch, request)(epoch + skew) is changed
                if changed:
                    state, cause = allowed[request][1], None
            epoch += changed
            assert (latch.state, latch.cause, latch.epoch) == (state, cause, epoch)
            assert latch.permits(epoch) == (state == "enabled")
