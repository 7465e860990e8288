// Puts IWER's Quest 3, or a phone made from it, in the place of the browser's WebXR, and gives it hands.
// Lengths are along the robot's axes for someone who faces -z: forward, left and up.

function emulate(kind) {
  // Drawing in software takes a core, so the display is a slow one.
  window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 33);
  window.cancelAnimationFrame = clearTimeout;
  const phone = {
    ...IWER.metaQuest3,
    controllerConfig: undefined,
    interactionMode: "screen-space",
    supportedFeatures: ["viewer", "local", ...(kind === "phone" ? ["dom-overlay"] : [])],
  };
  const xr = (window.xr = new IWER.XRDevice(kind === "headset" ? IWER.metaQuest3 : phone));
  xr.installRuntime({ forceInstall: true });
  // A real phone puts the page's overlay in front of the canvas.
  if (kind !== "headset") xr.canvasContainer.style.display = "none";

  const part = (side) => xr.controllers[side] ?? xr;
  window.frames_ = async (count) => {
    while (count--) await new Promise((resolve) => xr.activeSession.requestAnimationFrame(resolve));
  };
  window.press = (side, button, value) => (part(side).updateButtonValue(button, value), frames_(2));
  window.tilt = (side, right, forward) => (part(side).updateAxes("thumbstick", right, -forward), frames_(2));
  /** `turn` is [axis, degrees], about an axis of WebXR's. */
  window.glide = async (side, [forward, left, up], frames, turn) => {
    const { position, quaternion } = part(side);
    for (let frame = 0; frame < frames; frame++) {
      position.set(position.x - left / frames, position.y + up / frames, position.z - forward / frames);
      if (turn) {
        const axis = new position.constructor(...turn[0]);
        quaternion.multiply(new quaternion.constructor().setFromAxisAngle(axis, (turn[1] * Math.PI) / 180 / frames));
      }
      await frames_(1);
    }
  };
  // IWER has no call for this. A real device goes on giving poses, and marks their positions as guessed.
  window.guess = (side, guessing) => {
    const source = xr.controllers[side]?.inputSource;
    const spaces = source ? [source.gripSpace, source.targetRaySpace] : [];
    for (const space of spaces) space[IWER.P_SPACE].emulated = guessing;
    if (!source) XRFrame.prototype.getViewerPose = guessing ? () => null : getViewerPose;
    return frames_(2);
  };
  const { getViewerPose } = XRFrame.prototype;
}
