// The stop button comes first, so that it works even if the rest never loads.

import "./chinese.js";
import { servoAlarm } from "../shared/alarm.js";
import { fill, h } from "../shared/dom.js";
import { stopButton } from "../shared/stop.js";
import { t } from "../shared/words.js";

document.querySelector("header").append(stopButton(), servoAlarm);

import("./app.js").catch((error) => {
  const advice = t("The console did not load. Reload the page. The stop button still works.");
  fill(document.querySelector("main"), h("p", { class: "card bad", role: "alert" }, advice));
  throw error;
});
