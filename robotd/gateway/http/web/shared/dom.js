// Building elements. A string always becomes text, never markup, whoever wrote it.

const SVG = "http://www.w3.org/2000/svg";

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

/** h("button", {class: "primary", onclick: go, disabled: false}, "Go") */
export const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) => build(document.createElementNS(SVG, tag), attributes, children);

/** Replace a node's children. Arrays are flattened; null, undefined and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const shown = new WeakMap();

/** Fill a node from `make(data)`, unless it shows equal data already. Focus and selections so survive. */
export function render(node, data, make) {
  const key = JSON.stringify(data ?? null);
  if (shown.get(node) === key) return;
  shown.set(node, key);
  fill(node, make(data));
}

/** A line drawing on a 24 by 24 grid, in the colour of the text. */
export const icon = (path) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: path }));
