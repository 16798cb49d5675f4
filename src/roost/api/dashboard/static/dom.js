// Building and updating the page. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const EVENTS = ["onclick", "onchange", "oninput", "onsubmit"];

const isShown = (value) => value !== null && value !== undefined && value !== false && value !== "";

function build(create, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (!isShown(value)) continue;
    if (EVENTS.includes(name)) element[name] = value;
    // The content security policy allows the object model, and no style attribute.
    else if (name === "style") Object.assign(element.style, value);
    else if (name === "class") element.classList.add(value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of parts.flat(Infinity).filter(isShown)) element.append(child);
  return element;
}

/** `h("a.quiet", {href}, "text", child, [more])`. The attributes may be left out. */
export const h = (selector, ...parts) =>
  build((tag) => document.createElement(tag), selector, parts);

export const svg = (selector, ...parts) =>
  build((tag) => document.createElementNS(SVG, tag), selector, parts);

// The nodes that the patch under way has put in.
const added = [];

/** Make `parent` hold `content` by changing what differs, so focus, selection and scroll stay. */
export function patch(parent, content) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", content));
  // A log opens at its end.
  for (const node of added.splice(0).filter((each) => each.matches)) {
    for (const log of [node, ...node.querySelectorAll("[data-follow]")]) {
      if (log.matches("[data-follow]")) log.scrollTop = log.scrollHeight;
    }
  }
  // An element that changes its place loses the focus.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

const keyOf = (node) => node.dataset?.key;

function patchChildren(parent, wanted) {
  const fresh = [...wanted.childNodes];
  const keys = new Set(fresh.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let place = parent.firstChild;
  for (const node of fresh) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : place && !keyOf(place) && place;
    keyed.delete(keyOf(node));
    const fits = old && old.nodeName === node.nodeName;
    if (fits) patchNode(old, node);
    if (old && old === place) {
      place = place.nextSibling;
      if (!fits) old.replaceWith(node);
    } else {
      parent.insertBefore(fits ? old : node, place);
    }
    if (!fits) added.push(node);
  }
  while (place) {
    const surplus = place;
    place = place.nextSibling;
    surplus.remove();
  }
}

function patchNode(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of EVENTS) old[name] = node[name];
  // A log that shows its end goes on doing so.
  const follows = old.hasAttribute("data-follow") && old.scrollHeight - old.scrollTop - old.clientHeight < 2;
  patchChildren(old, node);
  if (follows) old.scrollTop = old.scrollHeight;
}
