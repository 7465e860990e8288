"""An `Authority` on a machine whose clocks the test sets."""

import asyncio
from contextlib import contextmanager

import pytest

from robotd.authority.clock import Clocks
from robotd.authority.identity import Unidentified, operator_token
from robotd.authority.keys import robot_key
from robotd.authority.service import Authority
from robotd.common.errors import Refusal
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Budget, Grant
from robotd.gateway.catalog import built_in
from sim.harness.files import capsule

CEILING = grant_from_capsule(capsule(), "ceiling")
DAY = 86400


def budgeted(**limits):
    return Grant("metered", frozenset({"move_base"}), budget=Budget(**limits))


@contextmanager
def refused(code):
    with pytest.raises((Refusal, Unidentified)) as caught:
        yield caught
    assert caught.value.code == code


class Desk:
    def __init__(self, folder, ceiling=CEILING, local=CEILING):
        self.folder, self.ceiling, self.local = folder, ceiling, local
        self.up_s, self.date_s, self.boots = 100.0, 1.8e9, 0
        self.run = asyncio.run
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.authority.close()

    def __getattr__(self, name):
        return getattr(self.authority, name)

    def start(self):
        clocks = Clocks(lambda: self.up_s, lambda: self.date_s, lambda: f"boot {self.boots}")
        self.key, secret = robot_key(self.folder), operator_token(self.folder)
        self.authority = Authority(
            self.folder, self.key, secret, self.ceiling, self.local, built_in().canonical, clocks
        )
        self.operator = self.who(secret)

    def crash(self):
        """What was queued is written, and nothing more."""
        self.store.close()

    def restart(self):
        self.authority.close()
        self.start()

    def reboot(self, date_moves_s):
        self.crash()
        self.up_s, self.date_s, self.boots = 20.0, self.date_s + date_moves_s, self.boots + 1
        self.start()

    def wait(self, seconds):
        self.up_s += seconds
        self.date_s += seconds
        self.authority.tick()

    def issue(self, grant=CEILING, ttl_s=600, by=None, subject="agent", **more):
        return self.run(self.tokens.issue(by or self.operator, subject, grant, ttl_s, **more))

    def who(self, token, signed=None):
        return self.authority.identify(token, None, signed)

    def caller(self, *args, **more):
        return self.who(self.issue(*args, **more).token)

    def revoke(self, id, by=None):
        return self.run(self.tokens.revoke(by or self.operator, id))

    def charge(self, caller, cost):
        return self.run(self.budgets.charge(caller, cost))
