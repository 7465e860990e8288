"""The two ways robotd says no: to its set-up, and to a request."""


class SetupError(Exception):
    """Something the owner must put right. The message names the file, the key, joint or id, and the fix."""


class UnavailableError(SetupError):
    """A device or address that is absent or taken. It may be had later with no file changed."""


class Refusal(Exception):
    """A request that will not be carried out: a stable `code` for programs and a `detail` for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"
