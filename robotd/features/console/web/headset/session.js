// One WebXR session, from the press of Start to its end.

import { setImmersed } from "../console/live.js";
import { h } from "../shared/dom.js";
import { t } from "../shared/words.js";
import { headset } from "./controllers.js";
import { tracked } from "./frames.js";
import { UNTRACKED } from "./link.js";
import { phone } from "./phone.js";

/** The best mode that this device has, or undefined. With passthrough, its wearer sees the real arm. */
export async function bestMode() {
  for (const mode of ["immersive-ar", "immersive-vr"]) {
    if (await navigator.xr?.isSessionSupported(mode).catch(() => false)) return mode;
  }
}

/** Lasts until the session ends, or `leaving` ends it. Call it from a click. Throws what went wrong. */
export async function lead(mode, link, camera, leaving) {
  const overlay =
    mode === "immersive-ar" ? { optionalFeatures: ["dom-overlay"], domOverlay: { root: document.body } } : {};
  const session = await navigator.xr.requestSession(mode, overlay);
  const over = new AbortController();
  const on = (target, type, listener) => target.addEventListener(type, listener, { signal: over.signal });
  let gl = null;
  try {
    await new Promise((resolve, reject) => {
      if (leaving.aborted) return resolve();
      on(session, "end", resolve);
      on(leaving, "abort", resolve);
      setImmersed(true);
      gl = h("canvas").getContext("webgl", { xrCompatible: true, antialias: false, depth: false });
      if (!gl) throw new Error(t("This browser cannot draw the 3D view."));
      on(gl.canvas, "webglcontextlost", () => reject(new Error(t("This browser cannot draw the 3D view."))));
      run({ session, gl, link, camera, signal: over.signal }, on, reject).catch(reject);
    });
  } finally {
    link.letGo();
    over.abort();
    setImmersed(false);
    await session.end().catch(() => {}); // it may have ended already
    gl?.getExtension("WEBGL_lose_context")?.loseContext();
  }
}

async function run(parts, on, fail) {
  const { session, gl, link, signal } = parts;
  const handheld = session.interactionMode === "screen-space";
  if (handheld && !session.enabledFeatures?.includes("dom-overlay")) {
    throw new Error(t("This browser would hide the stop button. Use Chrome, on a phone that has ARCore."));
  }
  const layer = new XRWebGLLayer(session, gl, { depth: false });
  session.updateRenderState({ baseLayer: layer });
  const space = await session.requestReferenceSpace("local");
  if (signal.aborted) return;
  const device = (handheld ? phone : headset)({ ...parts, space, layer });
  // A hidden session gets no frames, and so could not notice by itself.
  on(session, "visibilitychange", () => link.letGo(UNTRACKED));
  on(space, "reset", () => link.letGo(UNTRACKED));
  for (const type of ["blur", "pagehide", "robotstop"]) on(window, type, () => link.letGo());

  session.requestAnimationFrame(function step(_, frame) {
    if (signal.aborted) return;
    try {
      const viewer = frame.getViewerPose(space);
      link.step(device.read(frame, session.visibilityState === "visible" ? tracked(viewer) : null));
      gl.bindFramebuffer(gl.FRAMEBUFFER, layer.framebuffer);
      gl.clear(gl.COLOR_BUFFER_BIT);
      device.show(viewer?.views);
      session.requestAnimationFrame(step);
    } catch (error) {
      fail(error); // a session whose frames had stopped would have no stop either
    }
  });
}
