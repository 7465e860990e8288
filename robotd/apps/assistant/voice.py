"""The person as the robot's own microphone and speaker reach them."""

from collections.abc import Callable

from robotd.apps.assistant.plans import Blocked, Person, is_stop
from robotd.apps.assistant.robot import Robot

_SURE = 0.6  # A choice. Below this confidence, the words are read back before anything is done.
_SPOKEN_CHARS = 300
_LISTENS = 3


class Voice:
    """Raises Blocked if it cannot listen. What it cannot say is still shown by `tell`."""

    def __init__(self, robot: Robot, tell: Callable[[str], None]) -> None:
        if missing := [skill for skill in ("listen", "speak") if skill not in robot.skills]:
            raise Blocked(f"Talking takes a grant that names {' and '.join(missing)}.", missing)
        self._robot, self._tell = robot, tell
        self.person = Person(tell, self._answer)

    def goal(self) -> str:
        self.speak("What shall I do?")
        text, confidence = self._listen()
        if not text:
            raise Blocked("Nothing was heard.")
        if confidence < _SURE and not is_stop(text) and not self.person.agrees(f'Did you say "{text}"?'):
            raise Blocked("It misheard. Nothing was done.")
        return text

    def speak(self, text: str) -> None:
        spoken = text if len(text) <= _SPOKEN_CHARS else text[:_SPOKEN_CHARS].rpartition(" ")[0]
        if (reply := self._robot.call("speak", {"text": spoken})).get("outcome") != "reached":
            self._tell(f"It cannot speak ({reply.get('code')}): {reply.get('detail')}")

    def _answer(self, question: str) -> str | None:
        self._tell(question)
        self.speak(question)
        text, _ = self._listen()
        if is_stop(text):
            raise Blocked(f"The robot is {self._robot.client.estop()}, as you said.")
        return text or None

    def _listen(self) -> tuple[str, float]:
        self._tell("Listening.")
        for _ in range(_LISTENS):
            heard = self._robot.call("listen", {})
            if "transcript" not in heard:
                raise Blocked(f"It cannot listen ({heard.get('code')}): {heard.get('detail')}")
            if text := heard["transcript"].strip():
                self._tell(f'Heard: "{text}"')
                return text, heard["confidence"]
        return "", 0.0
