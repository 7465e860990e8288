"""`robotd stop`. It reads no token, and a broken config does not keep it from trying."""

from robotd.cli.output import FAILED, UsageError, complain, report_failure, say, say_json
from robotd.cli.target import Options, connect, find_url
from robotd.client import DEFAULT_URL, Client, RobotError

_ANSWER_S = 3.0


def stop(options: Options, as_json: bool) -> int:
    try:
        url = connect(find_url(options), None).url
    except UsageError as error:
        if options.url:
            report_failure("usage", f"{error} The robot was NOT stopped.", as_json)
            return FAILED
        complain(f"{error} Trying {DEFAULT_URL} instead.")
        url = DEFAULT_URL
    try:
        with Client(url, timeout_s=_ANSWER_S) as client:
            state = client.estop()
    except RobotError as error:
        advice = "The stop is NOT confirmed: cut the power, or use `robotd halt --config FILE` on the robot."
        report_failure(error.code, f"{error.detail} {advice}", as_json)
        return FAILED
    if as_json:
        say_json({"state": state})
    else:
        say(f"The robot at {url} is {state}. To go on: `robotd reset`, then `robotd enable`.")
    return 0
