"""Skills that use the touchscreen. `reached` is the screen's own word that it has drawn the content."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.dispatch.handles import Senses, Signs
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments, inform, sense
from robotd.dispatch.replies import Report
from robotd.features.display import media as screen_media
from robotd.features.display.media import Media, Medium
from robotd.features.display.screen import BLANK, DRAW_S, Content, Fate, Screen

# A question and its options must be seen whole, and a QR code be scanned, at 800 by 480.
MAX_QUESTION, MAX_OPTIONS, MAX_OPTION, MAX_QR_BYTES = 200, 6, 40, 512

Source = Annotated[
    str, Meta(description="A file of the robot's media folder, an http(s) address, or a base64 data: URL.")
]
Line = Annotated[str, Meta(max_length=200)]

_ENDINGS: dict[Fate, Report] = {
    "drawn": Report("reached", "It is on the screen."),
    "failed": Report("stalled", "The screen could not load it. Check the source.", "display.failed"),
    "replaced": Report("killed", "Something else took the screen before it was drawn.", "display.replaced"),
    "absent": Report(
        "stalled",
        "No screen is connected, so nobody has seen it. It appears when one is; see `robotd kiosk`.",
        "display.absent",
    ),
    "slow": Report("timeout", f"The screen has not drawn it in {DRAW_S:g} s. It may yet.", "display.slow"),
}


class Text(Arguments, frozen=True, kw_only=True):
    text: Annotated[str, Meta(max_length=2000, description="Plain text. Markup is shown as it is written.")]


class Sourced(Arguments, frozen=True, kw_only=True):
    source: Source


class Page(Arguments, frozen=True, kw_only=True):
    url: Annotated[str, Meta(description="An http(s) address.")]


class Findings(Sourced, frozen=True, kw_only=True):
    items: Annotated[tuple[Line, ...], Meta(max_length=50, description="Listed beside the picture.")] = ()
    caption: Line = ""


class Prompt(Arguments, frozen=True, kw_only=True):
    question: Annotated[str, Meta(max_length=MAX_QUESTION)]
    options: Annotated[
        tuple[Annotated[str, Meta(max_length=MAX_OPTION)], ...],
        Meta(max_length=MAX_OPTIONS, description="A button for each."),
    ]


class Payload(Arguments, frozen=True, kw_only=True):
    payload: Annotated[str, Meta(max_length=MAX_QR_BYTES, description=f"At most {MAX_QR_BYTES} bytes.")]


class Listening(Arguments, frozen=True, kw_only=True):
    timeout_s: Annotated[float, Meta(ge=0, le=60, description="How long to wait for a tap.")] = 0.0


class Displayed(Struct, frozen=True):
    ok: Literal["displayed"]
    payload: str
    outcome: Literal["reached"]
    detail: str


class Touched(Struct, frozen=True):
    """`option` and `question` are empty if there is no tap. `showing` is whether your prompt is still up."""

    option: str
    question: str
    showing: bool
    detail: str


async def _show(signs: Signs, screen: Screen, what: Content, media: Media | None = None) -> Report:
    return _ENDINGS[await screen.fate(screen.show(signs.caller, what, media))]


async def _show_source(signs: Signs, screen: Screen, what: Content, medium: Medium) -> Report:
    screen.pace(signs.caller)
    if not what.content.strip():
        return _empty("source")
    found = await screen_media.find(what.content, medium, screen.settings.media)
    if isinstance(found, str):
        return await _show(signs, screen, replace(what, content=found))
    return await _show(signs, screen, what, found)


def _empty(name: str) -> Report:
    return Report("stalled", f"`{name}` is empty, so the screen is as it was.", "display.empty")


@inform
async def show_text(signs: Signs, args: Text, screen: Screen) -> Report:
    """Show plain text on the robot's screen."""
    screen.pace(signs.caller)
    return await _show(signs, screen, Content("text", args.text))


@inform
async def show_image(signs: Signs, args: Sourced, screen: Screen) -> Report:
    """Show a PNG, JPEG, GIF or WebP picture on the robot's screen."""
    return await _show_source(signs, screen, Content("image", args.source), "image")


@inform
async def show_video(signs: Signs, args: Sourced, screen: Screen) -> Report:
    """Play an MP4 or WebM video on the robot's screen, in a loop and with no sound."""
    return await _show_source(signs, screen, Content("video", args.source), "video")


@inform
async def show_url(signs: Signs, args: Page, screen: Screen) -> Report:
    """Show a web page on the robot's screen, in a sandbox. Many sites refuse to be shown in one."""
    screen.pace(signs.caller)
    if not args.url.strip():
        return _empty("url")
    return await _show(signs, screen, Content("url", screen_media.web_address(args.url)))


@inform
async def show_report(signs: Signs, args: Findings, screen: Screen) -> Report:
    """Show a picture, with a caption and a list, on the robot's screen."""
    return await _show_source(
        signs, screen, Content("report", args.source, args.items, args.caption), "image"
    )


@inform
async def show_prompt(signs: Signs, args: Prompt, screen: Screen) -> Report:
    """Ask a question on the robot's screen. Get the answer with read_touch. It approves nothing."""
    screen.take(signs.caller)  # even if this one fails, an older answer must not pass for its
    screen.pace(signs.caller)
    labels = {" ".join(option.split()) for option in args.options}
    if not args.question.strip():
        return _empty("question")
    if not labels or "" in labels:
        return _empty("options")
    if len(labels) < len(args.options):
        raise Rejected(400, "request.argument", "show_prompt: two `options` read the same. Change one.")
    return await _show(signs, screen, Content("prompt", args.question, options=args.options))


@inform
async def render_qr(signs: Signs, args: Payload, screen: Screen) -> Displayed | Report:
    """Show a QR code on the robot's screen."""
    screen.pace(signs.caller)
    if not args.payload:
        return _empty("payload")
    if len(args.payload.encode()) > MAX_QR_BYTES:
        raise Rejected(
            400, "request.argument", f"render_qr: `payload` is over {MAX_QR_BYTES} bytes of UTF-8."
        )
    modules = await screen_media.work(partial(qr_modules, args.payload))
    report = await _show(signs, screen, Content("qr", args.payload, modules=modules))
    if report.outcome != "reached":
        return report
    return Displayed("displayed", args.payload, "reached", report.detail)


def qr_modules(payload: str) -> tuple[str, ...]:
    import segno

    code = segno.make_qr(payload, error="m", encoding="utf-8", mode=None if payload.isascii() else "byte")
    return tuple("".join(map(str, row)) for row in code.matrix)


@inform
async def clear_display(signs: Signs, args: Arguments, screen: Screen) -> Report:
    """Clear the robot's screen, and forget your unread tap."""
    screen.take(signs.caller)
    screen.pace(signs.caller)
    fate = await screen.fate(screen.show(signs.caller, BLANK))
    return Report("reached", "The screen is clear.") if fate in ("drawn", "absent") else _ENDINGS[fate]


@sense
async def read_touch(senses: Senses, args: Listening, screen: Screen) -> Touched:
    """The option that someone tapped on your own prompt, once. It is empty until somebody does."""
    tap = await screen.wait_for_tap(senses.caller, args.timeout_s)
    showing = screen.is_asking(senses.caller)
    if tap:
        return Touched(tap.option, tap.question, showing, "Someone tapped it on the robot's screen.")
    detail = "There is no new tap." if showing else "No prompt of yours is showing. Ask with show_prompt."
    return Touched("", "", showing, detail)


SKILLS = (
    show_text,
    show_image,
    show_video,
    show_url,
    show_report,
    show_prompt,
    render_qr,
    clear_display,
    read_touch,
)
