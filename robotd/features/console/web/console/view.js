// The 3D view's place on a tab. All tabs share one canvas, and its library loads after everything else.

import { h } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { deniedLimbs, live, watch } from "./live.js";

let loading;

/** Shows the robot inside a grant's boxes. The element's `show(grant)` changes the grant. */
export function view(grant, signal) {
  const stage = h("div", { class: "stage fresh" });
  const key = (kind, text) => h("span", { class: `key ${kind}` }, text);
  const legend = h("p", { class: "legend" }, key("allowed", t("Allowed")), key("forbidden", t("Keep-out")));
  loading ??= import("./scene.js").then((module) => module.createScene());
  loading.then(
    (scene) => {
      if (signal.aborted) return;
      stage.append(scene.canvas);
      watch(() => scene.show(live.robot, grant, live.now, Object.keys(deniedLimbs())), signal);
    },
    () => stage.append(h("p", { class: "muted" }, t("This browser cannot draw the 3D view."))),
  );
  return Object.assign(h("section", { class: "card view" }, stage, legend), { show: (other) => (grant = other) });
}
