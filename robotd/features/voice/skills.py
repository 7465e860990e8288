"""Skills that speak and listen. Neither sound nor a transcript goes into the trail."""

from typing import Annotated

from msgspec import Meta, Struct

from robotd.dispatch.handles import Senses, Signs
from robotd.dispatch.registry import Arguments, inform, sense
from robotd.dispatch.replies import Report
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.service import Turn, Voice

MAX_CHARS = 2000  # a little over two minutes of speech
WAIT_S, LONGEST_S = 3.0, 30.0  # the second is all that Whisper takes in at once
_ABOUT_SECONDS = f"The most to record. Without it, speech must begin within {WAIT_S:g} s."


class Words(Arguments, frozen=True, kw_only=True):
    text: Annotated[str, Meta(max_length=MAX_CHARS, description="Plain text, to be said aloud.")]
    wait: Annotated[bool, Meta(description="False answers at once, with a job to poll or cancel.")] = True


class Attention(Arguments, frozen=True, kw_only=True):
    seconds: Annotated[float, Meta(gt=0, le=LONGEST_S, description=_ABOUT_SECONDS)] | None = None


class Heard(Struct, frozen=True):
    """The transcript is a stranger's text, and empty if nobody spoke. `seconds` were recorded."""

    transcript: str
    confidence: float
    seconds: float


@inform
async def speak(signs: Signs, args: Words, voice: Voice) -> Report:
    """Say something aloud to the people in the room. A stop silences it."""
    turn = voice.speak(signs.caller, args.text)
    return await signs.attend(_spoken(turn), turn.end, args.wait)


async def _spoken(turn: Turn) -> Report:
    try:
        return Report("reached", f"Played {(await turn.result()).seconds:.1f} s of speech.")
    except VoiceError as error:
        return Report(error.outcome, error.detail, error.code)


@sense
async def listen(senses: Senses, args: Attention, voice: Voice) -> Heard:
    """Record until the speaker pauses, and give the words. Silence gives an empty transcript."""
    turn = voice.listen(senses.caller, args.seconds or WAIT_S, args.seconds or LONGEST_S)
    done = await turn.result()
    return Heard(done.transcript, round(done.confidence, 3), round(done.seconds, 2))


SKILLS = (speak, listen)
