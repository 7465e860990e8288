"""Taking a new ceiling. Motions first brake under the old one, which is sure to cover their limbs."""

from robotd.common.errors import Refusal
from robotd.common.processes import RELOADED
from robotd.control import arm, gripper
from robotd.control.context import Context, end
from robotd.envelope.grant import Grant


def offer(ctx: Context, ceiling: Grant) -> None:
    ctx.state.next_ceiling = ceiling
    for job in ctx.state.jobs().values():
        end(job, "killed", *RELOADED)


def require_settled(ctx: Context) -> None:
    if ctx.state.next_ceiling:
        raise Refusal(*RELOADED)


def settle(ctx: Context) -> None:
    state, enabled = ctx.state, ctx.state.latch.state == "enabled"
    if state.jobs() or (enabled and any([one.yielding_s for one in state.arms.values()])):
        return
    state.ceiling, state.next_ceiling = state.next_ceiling, None
    for name, jaw in state.grippers.items():
        most_n = ctx.ceiling.grippers.get(name, arm.UNGRANTED_FORCE_N)
        gripper.loosen_to(ctx, name, most_n)
        if jaw.force_n is not None:  # a ceiling that is raised again tightens no grip
            jaw.force_n = min(jaw.force_n, most_n)
    for name in state.arms if enabled else ():
        arm.adopt(ctx, name)  # a resting arm is still bound by its last motion's grant
