// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

const events = ["onclick", "oninput", "onchange"];

/** html("a", {href}, "text") makes an element. Attributes and children that are false, null or undefined are left out. */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const present = (value) => value !== false && value != null;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (events.includes(name)) element[name] = value;
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

/** Gives parent these children, changing only what differs, so that focus, selection and typed text survive. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, html("div", {}, children));
  if (focused !== document.activeElement) (focused?.isConnected ? focused : parent).focus({ preventScroll: true });
}

// A node with a data-key is reused only for that key, so a focused button never comes to mean another queue.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const wanted = [...model.childNodes].map((next) => {
    const old = spare.get(identity(next))?.shift();
    return old ? patch(old, next) : next;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  wanted.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

function patch(node, next) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== next.data) node.data = next.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of events) node[name] = next[name];
  const chosen = next.nodeName === "SELECT" && next.value;
  patchChildren(node, next);
  if (chosen !== false && node.value !== chosen) node.value = chosen;
  if (node.nodeName === "INPUT" && node !== document.activeElement) node.value = node.defaultValue;
  return node;
}

/** Asks for the page to be drawn again from its state. */
export const redraw = () => dispatchEvent(new Event("redraw"));
