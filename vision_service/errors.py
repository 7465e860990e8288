"""The two ways the service says no: to its set-up, and to a request."""

STATUS = {
    "request.invalid": 400,
    "image.corrupt": 400,
    "auth.token": 401,
    "request.route": 404,
    "request.method": 405,
    "request.slow": 408,
    "request.too_large": 413,
    "image.too_large": 413,
    "image.format": 415,
    "backend.unsupported": 422,
    "backend.failed": 500,
    "model.failed": 502,
    "model.nonsense": 502,
    "service.busy": 503,
    "service.loading": 503,
    "service.timeout": 504,
}


class SetupError(Exception):
    """Something the owner must put right before the service can run."""


class Problem(Exception):
    """A request that gets no answer: a stable `code` for programs and a `detail` for people."""

    def __init__(self, code: str, detail: str, retry_after_s: int | None = None) -> None:
        super().__init__(detail)
        self.code, self.detail, self.retry_after_s = code, detail, retry_after_s
        self.status = STATUS[code]
