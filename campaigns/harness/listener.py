"""What every scripted owner keeps of a conversation."""


class Listener:
    attended = True

    def __init__(self) -> None:
        self.heard: list[str] = []
        self.asked: list[str] = []

    @property
    def transcript(self) -> str:
        return "\n".join(self.heard)

    def step(self, title: str) -> None:
        self.heard.append(title)

    def say(self, text: str, level: str = "") -> None:
        self.heard.append(f"{level} {text}")
