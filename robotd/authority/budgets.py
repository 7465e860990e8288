"""What each caller has spent. Everything is paid for, on disk, before it is done."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.authority.store import Store
from robotd.authority.tokens import Tokens
from robotd.common.errors import Refusal
from robotd.envelope.grant import Budget

LOCAL = "local"
# A running meter is saved this far ahead of itself, so that a crash can overcharge and never undercharge.
AHEAD_S = 2.0
STREAM_S_PER_COMMAND = 1.0
# A stream's next command is saved ahead too, so that its frames do not wait for the disk. It stays saved
# this long after the stream lapses, for a first frame may lapse while that very write is made.
_LINGER_S = 1.0
_ROWS_REMEMBERED = 16
# Spending that no limit bears on is only a statistic, and is not worth a write for each command.
_STATISTICS_EVERY_S = 15.0
_UNLIMITED = Budget()


class Exhausted(Refusal):
    """The outcome is `killed`."""


class Cost(Struct, frozen=True):
    """A `timed` command runs the caller's meter until its charge is closed.

    `stream_s` marks one command of a stream and runs the meter for that long. The stream then counts as one
    command for each second.
    """

    commands: int = 0
    cents: int = 0
    api_calls: int = 0
    timed: bool = False
    stream_s: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= n < math.inf for n in (self.commands, self.cents, self.api_calls, self.stream_s)):
            raise ValueError("a cost must be finite and not negative")


MOTION = Cost(commands=1, timed=True)


def cents(amount: float | Decimal) -> int:
    """Whole cents for an amount in the currency's main unit, rounded up. 0.07 is 7, whatever floats say."""
    return math.ceil(Decimal(str(amount)) * 100)


class Spent(Struct):
    """A stored row."""

    commands: int = 0
    seconds: float = 0.0
    cents: int = 0
    api_calls: int = 0


@dataclass(eq=False)
class _Account:
    """The meter runs once however many motions overlap, so the time left is also a deadline."""

    id: str
    spent: Spent = field(default_factory=Spent)
    limit: Budget = _UNLIMITED
    motions: int = 0
    read_s: float = -math.inf
    streaming_until_s: float = -math.inf
    stream_paid_until_s: float = -math.inf
    streamed: int = 0
    # What was last given to the store, newest last, each with its ticket.
    rows: deque[tuple[int, Spent]] = field(default_factory=lambda: deque([(0, Spent())], _ROWS_REMEMBERED))

    def advance(self, now_s: float) -> None:
        until_s = now_s if self.motions else min(now_s, self.streaming_until_s)
        if until_s > self.read_s:
            self.spent.seconds += until_s - self.read_s
        self.read_s = now_s

    def streaming(self) -> bool:
        return self.streaming_until_s + _LINGER_S > self.read_s

    def running(self) -> bool:
        return self.motions > 0 or self.streaming()

    def row(self) -> Spent:
        """What to save: all that is spent, and what is about to be."""
        spent, most = self.spent, self.limit.max_commands
        timed = self.running() and self.limit.wall_clock_secs is not None
        counted = self.streaming() and most is not None and spent.commands < most
        return replace(spent, commands=spent.commands + counted, seconds=spent.seconds + AHEAD_S * timed)

    def unpaid(self) -> bool:
        timed = self.running() and self.limit.wall_clock_secs is not None
        return timed and self.rows[-1][1].seconds < self.spent.seconds + AHEAD_S / 2

    def overpaid(self) -> bool:
        return self.rows[-1][1].commands > self.spent.commands

    def ticket(self, cost: Cost) -> int:
        """The write to wait for. For a stream's command, the earliest since which the disk covers it."""
        ticket, limit = self.rows[-1][0], self.limit
        if cost.stream_s and not (cost.timed or cost.cents or cost.api_calls):
            commands = 0 if limit.max_commands is None else self.spent.commands
            seconds = 0.0 if limit.wall_clock_secs is None else self.spent.seconds + cost.stream_s
            for earlier, row in reversed(self.rows):
                if row.commands < commands or row.seconds < seconds:
                    break
                ticket = earlier
        return ticket

    def add(self, cost: Cost, times: int) -> None:
        self.spent.commands += times * cost.commands
        self.spent.cents += times * cost.cents
        self.spent.api_calls += times * cost.api_calls

    def check(self, cost: Cost, whose: str) -> None:
        limit, spent = self.limit, self.spent
        for code, key, most, used, asked in (
            ("commands", "max_commands", limit.max_commands, spent.commands, cost.commands),
            ("money", "max_money_cents", limit.max_money_cents, spent.cents, cost.cents),
            ("api_calls", "max_api_calls", limit.max_api_calls, spent.api_calls, cost.api_calls),
        ):
            if asked and most is not None and used + asked > most:
                raise _exhausted(
                    code, f"{whose} `{key}` is {most}, with {used} spent, and this needs {asked}"
                )
        most_s = limit.wall_clock_secs
        if (cost.timed or cost.stream_s) and most_s is not None and spent.seconds >= most_s:
            raise _exhausted("time", f"{whose} `wall_clock_secs` is {most_s:g}, and all of it is spent")


class Charge:
    """`deadline_s` is when the time budget runs out, on the monotonic clock. Every charge must be closed.

    `ticket` is the store's for its spending, if a limit bears on that.
    """

    def __init__(self, deadline_s: float | None, ticket: int | None, settle: Callable[[bool], None]) -> None:
        self.deadline_s, self.ticket = deadline_s, ticket
        self._settle: Callable[[bool], None] | None = settle

    def close(self, refund: bool = False) -> None:
        """Stop the meter. `refund` is for a command that never started; time is not given back."""
        settle, self._settle = self._settle, None
        if settle:
            settle(refund)


class Budgets:
    def __init__(self, store: Store, tokens: Tokens, clock: Callable[[], float]) -> None:
        self._store, self._tokens, self._clock = store, tokens, clock
        self._accounts = {
            id: _Account(id, msgspec.json.decode(row, type=Spent)) for id, row in store.take("spent/").items()
        }
        self._unsettled: set[_Account] = set()
        self._swept_s = clock()

    def check(self, caller: Caller, cost: Cost) -> float | None:
        """Raise as `charge` would, and spend nothing. Gives the seconds of motion left, if limited."""
        return _seconds_left(self._bill(caller, cost, self._clock()))

    async def charge(self, caller: Caller, cost: Cost) -> Charge:
        """Answers once the spending is on disk.

        Raises Exhausted, or Refusal if it cannot be saved or the token has ended.
        """
        charge = self.reserve(caller, cost)
        try:
            await self.saved(charge)
            self._tokens.lineage(caller)  # It may have been revoked during the write.
        except BaseException:
            charge.close(refund=True)
            raise
        return charge

    def reserve(self, caller: Caller, cost: Cost) -> Charge:
        """As `charge`, for one who has other writes to wait for. Await `saved` before acting."""
        now_s = self._clock()
        bill = self._bill(caller, cost, now_s)
        for account, due in bill:
            account.add(due, 1)
            account.motions += due.timed
            if due.stream_s:
                account.streamed += 1
                account.streaming_until_s = max(account.streaming_until_s, now_s + due.stream_s)
                if due.commands:
                    account.stream_paid_until_s = now_s + STREAM_S_PER_COMMAND
            self._unsettled.add(account)
        self._save([account for account, due in bill if _counts(account.limit, due) or account.unpaid()])
        left_s = _seconds_left(bill)
        rows = [(account.spent, account.streamed) for account, _ in bill]
        return Charge(
            None if left_s is None else now_s + left_s,
            max((account.ticket(due) for account, due in bill if account.limit != _UNLIMITED), default=None),
            lambda refund: self._settle(bill, rows, refund),
        )

    async def saved(self, charge: Charge) -> None:
        """Raises Refusal if its spending cannot be put on disk."""
        if charge.ticket is not None:
            await self._store.saved(charge.ticket)

    def spent(self, id: str) -> Spent:
        """By a token's id, counting those below it, or by `LOCAL`."""
        account = self._accounts.get(id) or _Account(id)
        account.advance(self._clock())
        return replace(account.spent, seconds=round(account.spent.seconds, 3))

    def renew_local(self) -> None:
        """For when the robot goes from disabled to enabled."""
        if account := self._accounts.get(LOCAL):
            account.advance(self._clock())
            account.spent, account.stream_paid_until_s = Spent(), -math.inf
            self._save([account])

    def tick(self, closing: bool = False) -> None:
        now_s = self._clock()
        sweep = closing or now_s - self._swept_s >= _STATISTICS_EVERY_S
        for account in self._unsettled:
            account.advance(now_s)
            if closing and account.streaming_until_s <= now_s:
                account.streaming_until_s = -math.inf
        at_rest = {
            account
            for account in self._unsettled
            if not account.running()
            and (sweep or account.limit.wall_clock_secs is not None or account.overpaid())
        }
        self._unsettled -= at_rest
        self._save([*at_rest, *(account for account in self._unsettled if sweep or account.unpaid())])
        if sweep:
            self._swept_s = now_s
            for id in [id for id in self._accounts if id != LOCAL and id not in self._tokens]:
                self._unsettled.discard(self._accounts.pop(id))
                self._store.put({f"spent/{id}": None})

    def _bill(self, caller: Caller, cost: Cost, now_s: float) -> list[tuple[_Account, Cost]]:
        if caller.operator:
            return []
        bill: list[tuple[_Account, Cost]] = []
        for id, grant in self._tokens.lineage(caller) or [(LOCAL, caller.grant)]:
            account = self._accounts.get(id) or self._accounts.setdefault(id, _Account(id))
            account.limit = grant.budget or _UNLIMITED
            account.advance(now_s)
            due = cost
            if cost.stream_s:
                due = replace(cost, commands=int(now_s >= account.stream_paid_until_s))
            account.check(due, f"You spend from token {id}, whose" if bill else "Your budget's")
            bill.append((account, due))
        return bill

    def _settle(self, bill: list[tuple[_Account, Cost]], rows: list[tuple[Spent, int]], refund: bool) -> None:
        now_s = self._clock()
        for (account, due), (row, streamed) in zip(bill, rows, strict=True):
            account.advance(now_s)
            account.motions -= due.timed
            # A later command of the stream may have run on the second that this one paid for.
            shared = due.stream_s and account.streamed != streamed
            # A renewal in between has forgiven it already.
            if refund and account.spent is row and not shared:
                account.add(due, -1)
                if due.stream_s and due.commands:
                    account.stream_paid_until_s = -math.inf
                if _counts(account.limit, due):
                    self._save([account])
            self._unsettled.add(account)

    def _save(self, accounts: list[_Account]) -> None:
        rows = {account: account.row() for account in accounts if self._accounts.get(account.id) is account}
        if rows:
            ticket = self._store.put({f"spent/{it.id}": msgspec.json.encode(row) for it, row in rows.items()})
            for account, row in rows.items():
                account.rows.append((ticket, row))


def _counts(limit: Budget, cost: Cost) -> bool:
    return limit != _UNLIMITED and bool(cost.commands or cost.cents or cost.api_calls)


def _seconds_left(bill: list[tuple[_Account, Cost]]) -> float | None:
    limited = [(account.limit.wall_clock_secs, account.spent.seconds) for account, _ in bill]
    return min((max(0.0, most - used) for most, used in limited if most is not None), default=None)


def _exhausted(kind: str, fact: str) -> Exhausted:
    return Exhausted(f"budget.{kind}", f"{fact}. Nothing was done. Ask the operator for a new budget.")
