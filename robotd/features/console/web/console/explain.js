// The daemon's codes in plain words: what happened, and what to do. A key that ends in a dot is a family.

import { t } from "../shared/words.js";

const LOOK = t("Check that the robot and everyone near it are safe.");
const CABLES = t("Check the cables and the motor power.");
const WIDER = t("Choose another target, or issue a wider grant.");
const AGAIN = t("Try again.");
const SET_UP = t("Run robotd doctor on the robot.");
const SWEEP = t("Run robotd setup on the robot, and move that joint to both of its ends.");

const WORDS = new Map(
  Object.entries({
    estop: [t("Someone asked for a stop."), LOOK],
    "stop.button": [t("The robot's stop button is pressed."), t("Release it, or mend its wire.")],
    "gpio.lost": [t("The stop button's wiring has failed."), t("Mend it, then restart robotd.")],
    "servo.hot": [t("A motor is too hot."), t("Take any load off it, and let it cool.")],
    "servo.voltage": [t("The motors' voltage is wrong."), t("If it is too high, switch off at once. If it is too low, charge the battery.")],
    "servo.mute": [t("A motor stopped answering."), CABLES],
    "servo.restarted": [t("A motor lost power for a moment."), CABLES],
    "servo.": [t("A motor is not working as it should."), SET_UP],
    "bus.lost": [t("A motor board is unplugged."), CABLES],
    "bus.slow": [t("A motor board's USB is too slow."), t("Plug it straight into the computer, then restart robotd.")],
    "battery.empty": [t("The battery is empty."), t("Run robotd park now, switch off, and charge it.")],
    "battery.very_low": [t("The battery is very low, so new tasks are refused."), t("Run robotd park, and charge it.")],
    "battery.": [t("The battery is low."), t("Charge it soon.")],
    "bus.": [t("The motor boards are not as they were set up."), SET_UP],
    "calibration.seam": [t("A joint's range was recorded wrongly."), SWEEP],
    "calibration.unswept": [t("A joint's range was recorded wrongly."), SWEEP],
    "calibration.zero": [t("A joint's zero is not known."), t("Calibrate that limb, with the command that is named here.")],
    "calibration.roll": [t("It is not known which way the wrist is turned."), t("Run robotd calibrate arm on the robot.")],
    "calibration.": [t("The motors do not match their calibration."), SET_UP],
    "joint.out_of_range": [t("A joint is outside its range."), t("Move it back by hand.")],
    "control.": [t("The robot's software was interrupted."), LOOK],
    "gateway.": [t("The robot's software was interrupted."), LOOK],
    "guardian.": [t("The robot's software was interrupted."), LOOK],
    "daemon.": [t("The robot's software was interrupted."), LOOK],
    "loop.": [t("The robot's computer fell behind."), t("Close other programs on it.")],
    "grant.skill": [t("The grant does not include that skill."), t("Issue a grant that does.")],
    "grant.limb": [t("The grant does not include that limb."), t("Issue a grant that does.")],
    "grant.workspace": [t("The gripper would leave its box."), WIDER],
    "grant.keep_out": [t("The robot would enter a keep-out."), t("Go another way.")],
    "grant.floor_area": [t("The robot would leave its floor area."), WIDER],
    "grant.reloaded": [t("The grants were changed meanwhile."), AGAIN],
    "grant.": [t("That is more than the grant allows."), WIDER],
    "collision.": [t("The arm would hit something."), t("Go another way.")],
    "arm.out_of_reach": [t("The arm cannot reach that far."), t("Go another way.")],
    "floor.joint_range": [t("A joint cannot turn that far."), t("Go another way.")],
    "arm.": [t("The arm met something, and gave way."), t("Clear what is in the way.")],
    "head.stalled": [t("The head is blocked."), t("Clear what is in the way.")],
    "gripper.blocked": [t("The gripper is blocked."), t("Clear what is in the way.")],
    "wheel.astray": [t("A wheel did not follow its commands."), t("Run robotd commission on the robot.")],
    "wheel.weak_brake": [t("A wheel could not brake in time."), SET_UP],
    "base.blocked": [t("The wheels are blocked."), t("Clear what is in the way.")],
    "route.blocked": [t("There is no way there."), t("Clear what is in the way.")],
    "pose.unknown": [t("The robot does not know where it stands."), t("Tell it, under the map.")],
    "state.": [t("The robot was not ready to move."), t("Enable it first.")],
    "limb.busy": [t("Someone else holds that limb."), t("Wait, or revoke their token.")],
    "lease.displaced": [t("Someone of a higher rank took the limb."), ""],
    "hold.lapsed": [t("The connection faltered, so the motion ended."), t("Press again.")],
    "motion.cancelled": [t("The caller ended it."), ""],
    "caller.gone": [t("The caller let go, or hung up."), ""],
    "budget.": [t("The token's budget is spent."), t("Issue a new token.")],
    "approval.": [t("The call was not approved."), ""],
    "token.": [t("The token was not accepted."), t("Issue a new token.")],
    "operator.required": [t("Only the owner may do that."), ""],
    "pair.": [t("A sign-in was refused."), ""],
    "rate.": [t("There were too many requests."), t("Wait a little.")],
    "request.": [t("The request was malformed."), ""],
    "trail.": [t("The robot cannot write its records."), t("Free some space on its disk.")],
    "authority.": [t("The robot cannot write its records."), t("Free some space on its disk.")],
    "state.unsaved": [t("The robot cannot write its records."), t("Free some space on its disk.")],
    "camera.unavailable": [t("The camera gives no picture."), t("Check its cable.")],
    "camera.corrupt": [t("The camera gives no picture."), t("Check its cable.")],
    "camera.paused": [t("The cameras are paused while a sign-in code is on the screen."), t("Wait a little.")],
    "display.not_screen": [t("Only the robot's own screen can answer a question."), ""],
    "display.": [t("That was not shown on the screen."), ""],
    "voice.": [t("The robot could not speak or listen."), ""],
  }),
);

/** [what happened, what to do], or undefined for a code that only its own `detail` explains. */
export const explain = (code) => WORDS.get(code) ?? WORDS.get(`${code?.split(".")[0]}.`);
