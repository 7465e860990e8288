"""From plain English to subgoals. Whatever is not understood in full is refused, never guessed at."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from robotd.apps.assistant.evidence import Evidence
from robotd.apps.assistant.plans import Blocked, Step, Subgoal, words
from robotd.common.schema import printable, suggest

_KNOWN = "Without a model, the planner knows look, find, go, pick, place, bring, let go, say and run."
_VERBS = (
    "look|find|search|locate|go|drive|come|return|pick|grab|take|get|put|place|set|bring|fetch|carry|move"
)
_VERBS += "|let|release|say|run"
_POLITE = r"(?:(?:please|now|first|finally|robot|hey|(?:can|could|would) you)[, ]+)*"
_BREAK = re.compile(
    rf"(?:[,;.]|\band\b|\bthen\b)(?:[ ,]|\band\b|\bthen\b)*+(?={_POLITE}(?:{_VERBS})\b)", re.IGNORECASE
)
_QUOTED = re.compile(r'"[^"]*"|\u201c[^\u201d]*\u201d|(?<!\w)\'[^\']*\'(?!\w)')
_ARTICLE = re.compile(r"^(?:the|a|an|my|our|that|this) ")
_PRONOUNS = ("it", "that", "this")
_ASKER = ("me", "here", "us")
# A name with one of these is a description or a condition, which no detector understands.
_NOT_A_NAME = frozenset(
    words(
        "and or but not no if unless when after before while without with except that which who to of on in "
        "at by near next under behind from for all every each some any something anything everything them "
        "one other then slowly gently carefully quickly again down away off out over up"
    )
)
_MOST_NAME_WORDS, _SHORT_SAYING_WORDS = 4, 2
_FROM = r"(?: (?:from|off|off of|on) (?P<source>.+?))?"
_FORMS = {
    "look": r"look(?: around| (?:to the )?(?P<where>left|right|up|down|ahead))?|what (?:do|can) you see",
    "find": rf"(?:look for|look at|search for|find|locate|where is) (?P<thing>.+?){_FROM}",
    "free": r"let go(?: of .+)?|let (?:it|that) go|release(?: .+)?",
    "go": r"(?:(?:go|drive|move|come)(?: back| over)? to|return to|come|go) (?P<where>.+)",
    "put": r"(?:put|place|set)(?: down)? (?P<thing>.+?)(?: back| down)*"
    r"(?: (?:from|off) (?P<source>.+?))?(?: (?:on|onto|on top of) (?P<where>.+))?",
    "bring": rf"(?:bring|fetch|get) (?P<where>me|us) (?P<thing>.+?){_FROM}",
    "carry": rf"(?:bring|fetch|carry|move|take) (?P<thing>.+?){_FROM}(?: back| over)? "
    r"(?:to |onto |(?=here$))(?P<where>.+)",
    "fetch": rf"(?:bring|fetch) (?P<thing>.+?){_FROM}",
    "hold": rf"(?:pick up|pick|grab|take|get) (?P<thing>.+?)(?: up)?{_FROM}",
}


class GoalParser:
    """`ask` puts a question about intent, and `topic` is the thing that was last spoken of.

    Each method raises Blocked for what it cannot make out.
    """

    def __init__(
        self, evidence: Evidence, notes: Sequence[str], ask: Callable[[str], str], topic: str | None
    ) -> None:
        self._robot, self._ask = evidence.robot, ask
        self._origin, self._held = evidence.body.pose, list(evidence.held.values())
        self._full = bool(evidence.body.holding or self._held)
        self._topic, self._named = topic, False
        self._meanings = dict(filter(None, map(_meaning, notes)))

    def read(self, goal: str) -> list[Subgoal]:
        return [subgoal for clause in _clauses(goal) for subgoal in self._clause(clause)]

    def _clause(self, clause: str) -> list[Subgoal]:
        if saying := re.fullmatch(r"say[:,]? (.+)", clause, re.IGNORECASE):
            text = saying[1].rstrip(".") if _QUOTED.fullmatch(saying[1].rstrip(".")) else saying[1]
            return [Subgoal("say", text=text[1:-1] if _QUOTED.fullmatch(text) else text)]
        if re.match(r"run ", clause, re.IGNORECASE):
            return [Subgoal("call", call=_call(clause[4:]))]
        said = re.sub(r"(?:,? (?:please|for me|now))*[.!?]*$", "", clause.casefold())
        for kind, form in _FORMS.items():
            if parts := re.fullmatch(form, said):
                return self._subgoals(kind, **parts.groupdict())
        deed = re.match(r"([a-z]+)(?: up| out| off)? (?:the|a|an|my|our|some|all) ", said)
        raise Blocked(f'"{printable(clause, 120)}" was not understood. {_KNOWN}', [deed[1]] if deed else [])

    def _subgoals(
        self, kind: str, thing: str | None = None, where: str | None = None, source: str | None = None
    ) -> list[Subgoal]:
        if kind == "look":
            return [Subgoal("look", where=where)]
        if kind == "free":
            return [Subgoal("free")]
        if kind == "go":
            return [self._going(where or "")]
        name = self._thing(thing or "", in_hand=kind in ("put", "carry", "bring", "fetch"))
        source = source and self._known("surface", source, self._robot.surfaces)
        if kind == "find":
            return [Subgoal("find", name, source=source)]
        if kind == "put" or (kind == "carry" and self._name(where or "") in map(_key, self._robot.surfaces)):
            return [Subgoal("put", name, self._surface(where, name), source)]
        holding = [Subgoal("hold", name, source=source)]
        return holding if kind == "hold" else [*holding, self._going(where or "me")]

    def _name(self, text: str) -> str:
        return self._meanings.get(_key(text), _key(text))

    def _thing(self, text: str, in_hand: bool) -> str | None:
        """None is whatever a gripper holds, when nobody has said what that is."""
        if text in _PRONOUNS:
            if in_hand and self._full and not self._named:
                if len(self._held) < 2:
                    return self._held[0] if self._held else None
                text = self._ask(f"Which do you mean, the {' or the '.join(self._held)}?")
            else:
                text = self._topic or self._ask("What do you mean by that?")
        name = self._name(text)
        parts = words(name)
        if (
            not re.fullmatch(r"\w[\w' -]{0,79}", name)
            or len(parts) > _MOST_NAME_WORDS
            or _NOT_A_NAME & {*parts}
        ):
            raise Blocked(f'"{printable(name)}" is not the name of one thing, such as "red cup". {_KNOWN}')
        self._topic, self._named = name, True
        return name

    def _surface(self, text: str | None, thing: str | None) -> str:
        surfaces = self._robot.surfaces
        if text is None and len(surfaces) == 1:
            return surfaces[0]
        choice = f" On the {' or the '.join(surfaces)}?" if surfaces else ""
        text = text or self._ask(f"Where should {f'the {thing}' if thing else 'it'} go?{choice}")
        return self._known("surface", re.sub(r"(?i)^on(to)? ", "", text), surfaces)

    def _going(self, text: str) -> Subgoal:
        places, name = self._robot.places, self._name("me" if text in _ASKER else text)
        if name == "me" and "me" not in map(_key, places):
            if self._origin is None:
                may_look = self._robot.may_read("observe") or self._robot.may_read("read_base")
                why = "The robot cannot tell where it was asked, so it cannot come back there. Name a place."
                raise Blocked(why, [] if may_look else ["observe"])
            return Subgoal("go", where="the spot where it was asked", pose=self._origin)
        name = self._known("place", name, places)
        return Subgoal("go", where=f'the place "{name}"', pose=places.get(name), text=name)

    def _known(self, kind: str, text: str, known: Collection[str]) -> str:
        """Without `read_room` the name is passed on, for robotd to judge."""
        name = self._name(text)
        if not self._robot.knows_room:
            return name
        if match := next((it for it in known if _key(it) == name), None):
            return match
        hint = suggest(name, known) if known else f"The owner can name some under [{kind}s] in the config."
        raise Blocked(f'There is no {kind} "{printable(name)}". {hint}')


def _key(text: str) -> str:
    return _ARTICLE.sub("", " ".join(text.casefold().replace("_", " ").strip(" .!?").split()))


def _meaning(note: str) -> tuple[str, str] | None:
    """A note such as "my mug is the red cup" or "I am at the sofa"."""
    said = note.casefold().strip(" .")
    if parts := re.fullmatch(r"i(?: am|'m| sit) (?:at|by|on) (.+)", said):
        return "me", _key(parts[1])
    parts = re.fullmatch(r"(.+?) (?:is (?=the )|means )(.+)", said)
    return (_key(parts[1]), _key(parts[2])) if parts else None


def _clauses(goal: str) -> Iterator[str]:
    text = " ".join(goal.split())
    masked = _QUOTED.sub(lambda quote: "_" * len(quote[0]), text)
    breaks = list(_BREAK.finditer(masked))
    starts, ends = [0, *(it.end() for it in breaks)], [*(it.start() for it in breaks), len(text)]
    for start, end in zip(starts, ends, strict=True):
        bare = re.sub(f"(?i)^{_POLITE}", "", masked[start:end] + " ").strip()
        clause = re.sub(f"(?i)^{_POLITE}", "", text[start:end] + " ").strip()
        # Or "say I will go and pick up the cup" would pick it up.
        if end < len(text) and re.match(r"(?i)say\b", bare) and len(words(bare)) > 1 + _SHORT_SAYING_WORDS:
            raise Blocked("It is not clear where the words to say end. Put them in quotes.")
        if clause or not breaks:
            yield clause


def _call(text: str) -> Step:
    """`NAME key=value ...`. A value is JSON if it can be."""
    try:
        name, *pairs = shlex.split(text)
    except ValueError:
        name, pairs = "", []
    arguments: dict[str, object] = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        arguments[key] = value
        with suppress(ValueError, RecursionError):
            arguments[key] = json.loads(value, parse_constant=str)
    if (
        not re.fullmatch(r"\w{1,64}", name)
        or len(arguments) < len(pairs)
        or not all("=" in it for it in pairs)
    ):
        raise Blocked('Give a skill or recipe and each argument once, as in: run tidy name="red cup"')
    return Step(name, arguments)
