// The console's tabs, in order. Each module exports {id, title, icon, open(signal)}.
// `open` returns the tab's element each time that it is shown, and `signal` is aborted when it is left.
// One that also has `feature` is shown only on a robot that loads that feature.
// `icon` is an SVG path on a 24 by 24 grid.

import vr from "../headset/tab.js";
import access from "./access.js";
import chat from "./chat.js";
import drive from "./drive.js";
import health from "./health.js";
import overview from "./overview.js";
import record from "./record.js";
import teach from "./teach.js";
import trail from "./trail.js";

export const TABS = [overview, drive, vr, teach, record, chat, health, access, trail];
