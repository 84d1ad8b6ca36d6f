// The page's data, its words, and elements. Text only ever goes in as text.

const TYPES = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array };

/** An array of any rank. `at` with fewer indices than it has sides gives a part of it. */
class Grid {
  constructor(shape, values) {
    Object.assign(this, { shape, values });
  }

  static of(rows) {
    return new Grid([rows.length, rows[0].length], Float64Array.from(rows.flat()));
  }

  static unpack({ type, shape, base64 }) {
    const text = atob(base64), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    return new Grid(shape, new TYPES[type](bytes.buffer));
  }

  get length() {
    return this.shape[0];
  }

  get peak() {
    return this.values.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0);
  }

  at(index, ...rest) {
    if (this.shape.length === 1) return this.values[index];
    const size = this.values.length / this.length;
    const part = new Grid(this.shape.slice(1), this.values.subarray(index * size, (index + 1) * size));
    return rest.length ? part.at(...rest) : part;
  }

  rows() {
    return range(this.length).map((row) => [...this.at(row).values]);
  }
}

const contents = JSON.parse(document.getElementById("contents").textContent, (_, value) =>
  typeof value?.base64 === "string" ? Grid.unpack(value) : value,
);
const { layers } = contents;
let language = contents.language ?? (navigator.language.startsWith("ja") ? "ja" : "en");

const range = (count) => Array.from({ length: count }, (_, i) => i);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const count = (number) => number.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** "{count} layer(s)" drops its ending where the value is 1. */
function say(key, values = {}) {
  const words = contents.words[key][language === "ja" ? 1 : 0];
  return words.replace(/\{(\w+)\}(?:( [\w-]+)\(s\))?/g, (_, name, noun) =>
    noun ? `${values[name]}${noun}${values[name] === "1" ? "" : "s"}` : values[name],
  );
}

function figure(value, digits = 5) {
  const isTiny = value !== 0 && Math.abs(value) < 1e-3;
  const text = isTiny ? value.toExponential(Math.max(0, digits - 3)) : String(Number(value.toPrecision(digits)));
  return text.replace(/^-/, "−");
}

/** make("p.note", {title: "…", onclick}, children...) */
function make(kind, ...parts) {
  const [tag, ...classes] = kind.split(".");
  const isDrawing = ["svg", "path"].includes(tag);
  const element = document.createElementNS(`http://www.w3.org/${isDrawing ? "2000/svg" : "1999/xhtml"}`, tag);
  element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return fill(element, parts);
}

function fill(element, ...parts) {
  element.replaceChildren(...parts.flat(Infinity).filter((part) => part !== false && part != null));
  return element;
}

function section(id, ...parts) {
  return make("section", { id }, make("h2", say(`${id}.title`)), make("p.faint", say(`${id}.about`)), parts);
}

function captioned(caption, ...parts) {
  return make("figure", parts, make("figcaption", caption));
}

function labelled(label, ...controls) {
  return make("label", make("span.faint", label), controls);
}

function select(id, options, value, onchange) {
  const element = make("select", { id }, options.map(([value, text]) => make("option", { value }, text)));
  element.value = value;
  element.onchange = () => onchange(element.value);
  return element;
}

const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

function onArrows(element, move) {
  element.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(...ARROWS[event.key]);
  });
  return element;
}

/** Buttons of which one is chosen. They are one stop for the Tab key, and arrows go between them. */
function choices(kind, label, buttons, choose) {
  const group = make(kind, { role: "radiogroup", "aria-label": label }, buttons);
  let chosen = 0;
  group.mark = (index) => {
    chosen = index;
    buttons.forEach((button, i) => {
      button.setAttribute("aria-checked", i === index);
      button.tabIndex = i === index ? 0 : -1;
    });
  };
  const pick = (index) => (group.mark(index), choose(index), buttons[index].focus());
  buttons.forEach((button, index) => {
    button.setAttribute("role", "radio");
    button.onclick = () => pick(index);
  });
  return onArrows(group, (down, right) => pick(clamp(chosen + down + right, 0, buttons.length - 1)));
}

function bar(name, share, text = percent(share)) {
  const length = make("span.length", make("i", { style: `width: ${100 * clamp(share, 0, 1)}%` }));
  return make("div.bar", make("bdi", { title: name }, name), length, make("span.amount", text));
}

// A block's sum and activations all carry the block's name, and those of a Sequential
// may have only a number. Both are told apart by what they do.
for (const layer of layers) {
  const isShared = layers.some((other) => other !== layer && `${other.name}.`.startsWith(`${layer.name}.`));
  layer.ownsName = !isShared && !/(^|\.)\d*$/.test(layer.name);
}
const nameOf = (layer) => (layer.kind === "input" ? say("picture") : layer.ownsName ? layer.name : `${layer.name} ${layer.op}`.trim());
const shortName = (layer) => (layer.kind === "input" || layer.ownsName ? nameOf(layer).replace(/^layer(?=\d)/, "") : layer.op);
const sidesOf = (shape) => shape.join("×");
