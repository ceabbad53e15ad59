// DOM helpers. A string becomes only a text node or an attribute value, never markup.

// Invisible, space-like and bidirectional control characters, as in the Go package visible.
const invisibleCharacters = /((?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;

/** Returns an element. A property that starts with "on" is a listener; false and undefined are left out. */
export function createElement(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  return populateElement(document.createElement(name), classes, properties, children);
}

/** Returns an SVG element. The parameters are those of createElement. */
export function createSVGElement(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", name), classes, properties, children);
}

function populateElement(element, classes, properties, children) {
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(createFragment(children));
  return element;
}

function createFragment(children) {
  const all = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) all.append(child);
    else if (child || child === 0) appendText(all, String(child));
  }
  return all;
}

// Invisible characters are rendered as code points, so that a caller cannot hide part of a request from its
// reviewer.
function appendText(parent, text) {
  const formatCodePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  text.split(invisibleCharacters).forEach((part, i) => {
    if (part) parent.append(i % 2 ? createElement("span.unseen", {}, Array.from(part, formatCodePoint).join(" ")) : part);
  });
}

/** Replaces the children of parent, and restores the focus to a link with the same href. */
export function replaceContent(parent, ...children) {
  const href = parent.contains(document.activeElement) && document.activeElement.getAttribute("href");
  parent.replaceChildren(createFragment(children));
  if (href) [...parent.querySelectorAll("a")].find((a) => a.getAttribute("href") === href)?.focus({ preventScroll: true });
}

/** Returns a function that renders data into parent, unless data equals that of the previous call. */
export function createUpdater(parent, render) {
  let previousJSON;
  return (data) => {
    const next = JSON.stringify(data);
    if (next !== previousJSON) replaceContent(parent, render(data));
    previousJSON = next;
  };
}
