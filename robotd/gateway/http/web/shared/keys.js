// Which key presses are the robot's. All the rest belong to the field or control that has the focus.

// Where Space has no job of its own. Anything else keeps it, so no new kind of control can be forgotten.
const BACKGROUND = "html, body, canvas, #stop";
const IME_KEY = 229; // Safari ends a composition before the keydown that ended it

const isComposing = (event) => event.isComposing || event.keyCode === IME_KEY;

/** Whether a letter is meant as text, or to find an option in a list. */
export const isTyping = (event) =>
  isComposing(event) || event.target.isContentEditable || event.target.matches?.("input, textarea, select");

/** Esc anywhere, and Space outside the fields and controls. An input method keeps both while it composes. */
export function isStopKey(event) {
  if (isComposing(event)) return false;
  return event.key === "Escape" || (event.key === " " && event.target.matches?.(BACKGROUND));
}

/** Whoever clicks Replay or holds a jog, and then hits Space, means to stop and not to press a button again. */
export function freeSpace() {
  if (document.activeElement?.matches("button, a")) document.activeElement.blur();
}
