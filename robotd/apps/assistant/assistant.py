"""What a person can ask for: a goal, saving a run as a recipe, or a recipe's repair."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robotd.apps.assistant import repair, run_recipe
from robotd.apps.assistant.folder import RunRecord, writing
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plan_maker import GoalContext
from robotd.apps.assistant.plans import MAX_GOAL_CHARS, Blocked, Person, Setback
from robotd.apps.assistant.robot import Robot
from robotd.apps.assistant.run import ATTEMPTS, Run, RunResult
from robotd.client import Client, Rejected
from robotd.client.results import Json
from robotd.common import files
from robotd.common.errors import SetupError


@dataclass(frozen=True)
class Assistant:
    """`client` has the assistant's own token. Each method may raise RobotError or SetupError.

    `operator` is given when the person is the operator. It is used only to install a recipe at their word.
    """

    client: Client
    memory: Memory
    model: Model | None = None
    operator: Client | None = None
    attempts: int = ATTEMPTS
    dry_run: bool = False

    def do(
        self, goal: str, person: Person, history: Sequence[Json] = (), topic: str | None = None
    ) -> RunResult:
        kept = self.memory.read()
        context = GoalContext(checked(goal), kept.notes, kept.lessons_for(goal), history, topic)
        outcome = Run(self.client, self.memory, person, self.model, context).run(self.attempts, self.dry_run)
        misfit = next((it for it in outcome.setbacks if it.code == "recipe.schema" and it.inside), None)
        if misfit and not person.interrupted:
            try:
                self._repair(misfit, outcome.folder, person)
            except Blocked as blocked:
                person.tell(str(blocked))
        return outcome

    def save(self, name: str, record: RunRecord, person: Person) -> str:
        """Raises Blocked."""
        text = run_recipe.recipe_text(name, record, Robot(self.client))
        if any(it["name"] == name for it in self.client.recipes()):
            raise Blocked(f"There is a recipe {name} already. Choose another name.")
        if self.dry_run:
            raise Blocked("A dry run saves nothing.")
        for line in text.splitlines():
            person.tell(line)
        self._install(text, None, person)
        return f"Saved. To use it, say: run {name}"

    def _repair(self, misfit: Setback, folder: Path, person: Person) -> None:
        mended = repair.propose(Robot(self.client), misfit, self.model)
        draft = folder / f"{mended.name}.toml"
        with writing(folder):
            files.write_atomic(draft, mended.text.encode())
            files.write_atomic(folder / "repair.diff", f"{mended.diff}\n".encode())
        for line in (f"Recipe {mended.name} no longer fits. This would mend it:", *mended.diff.splitlines()):
            person.tell(line)
        person.tell(f"Tried dry: {mended.trial}")
        try:
            wanted = not self.dry_run and person.agrees(f"Change {mended.name} so?")
        except Blocked:
            wanted = False
        if not wanted:
            raise Blocked(f"Nothing was changed. To apply it: robotd recipe install {draft} --replace")
        self._install(mended.text, mended.replaces, person)
        person.tell(f"{mended.name} is mended. Ask again to run it.")

    def _install(self, text: str, replaces: str | None, person: Person) -> None:
        if not self.operator:
            person.tell("It waits for the operator's yes, in the console or in `robotd approval list`.")
        try:
            (self.operator or self.client).install_recipe(text, replaces=replaces)
        except Rejected as rejected:
            raise Blocked(f"Nothing was installed ({rejected.code}): {rejected.detail}") from None


def checked(text: str) -> str:
    """Raises SetupError."""
    if not text.strip():
        raise SetupError('Say what to do, as in: robotd do "bring me the red cup"')
    if len(text) > MAX_GOAL_CHARS:
        raise SetupError(f"That is over {MAX_GOAL_CHARS} characters. Say it more briefly.")
    return " ".join(text.split()).encode(errors="replace").decode()


def verdict(record: RunRecord) -> str:
    missing = f" Missing skills: {', '.join(record.missing_skills)}." if record.missing_skills else ""
    return f"{record.verdict.capitalize()}. {record.reason}{missing}"
