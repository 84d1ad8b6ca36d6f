// Numbers as colours: blue below zero, white at zero, orange above.

const BELOW = [[250, 250, 248], [110, 170, 222], [14, 62, 130]];
const ABOVE = [[250, 250, 248], [246, 160, 60], [128, 44, 4]];
const VECTOR_WIDTH = 12;

function along(ramp, share) {
  const place = clamp(share || 0, 0, 1) * (ramp.length - 1), stop = Math.min(Math.floor(place), ramp.length - 2);
  return ramp[stop].map((level, i) => level + (ramp[stop + 1][i] - level) * (place - stop));
}

const colourOf = (share) => along(share < 0 ? BELOW : ABOVE, Math.abs(share));

/** `colour(i)` is that of pixel i, or nothing for an empty one. */
function painted([height, width], colour) {
  const canvas = make("canvas", { width, height }), pixels = new ImageData(width, height);
  for (let i = 0; i < width * height; i++) {
    const levels = colour(i);
    if (levels) pixels.data.set([...levels, 255], 4 * i);
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

function heatMap(grid, peak = grid.peak) {
  return painted(grid.shape, (i) => i < grid.values.length && colourOf(grid.values[i] / peak));
}

/** A channel of a layer. A layer without maps is laid out in rows, as one. */
function planeOf(layer, channel) {
  if (layer.isMap) return layer.values.at(channel);
  const { length } = layer.values;
  const width = length <= VECTOR_WIDTH ? Math.min(length, 5) : Math.max(VECTOR_WIDTH, Math.ceil(Math.sqrt(length)));
  return new Grid([Math.ceil(length / width), width], layer.values.values);
}

/** The first few channels, passing over those that are nearly flat: trained networks have many. */
function liveliest(layer, most) {
  const spread = ({ values }) => values.reduce((a, b) => Math.max(a, b)) - values.reduce((a, b) => Math.min(a, b));
  const spreads = range(layer.isMap ? layer.values.length : 1).map((channel) => spread(planeOf(layer, channel)));
  const isFlat = (channel) => spreads[channel] < Math.max(...spreads) / 20;
  return range(spreads.length).sort((a, b) => isFlat(a) - isFlat(b)).slice(0, most);
}

function pictureOf(source) {
  return make("img", { src: source, alt: say("picture") });
}

/** A picture with a box on it, which `mark` puts over some rows and columns. */
function framed(picture, [height, width]) {
  const box = make("i.box"), frame = make("div.frame", { style: `aspect-ratio: ${width} / ${height}` }, picture, box);
  frame.mark = (top, left, rows = 1, columns = 1) => {
    const [y, x] = [Math.max(top, 0), Math.max(left, 0)];
    const [bottom, right] = [Math.min(top + rows, height), Math.min(left + columns, width)];
    box.style.inset = [y / height, 1 - right / width, 1 - bottom / height, x / width].map(percent).join(" ");
  };
  return frame;
}

function legend(low, colours, high) {
  const stops = colours.map((colour) => `rgb(${colour})`);
  return make("div.legend", low, make("i", { style: `background: linear-gradient(90deg, ${stops})` }), high);
}

function shaded(share) {
  return `background: rgb(${colourOf(0.55 * share)})`;
}

/** Rows of numbers, with null for padding. */
function numberTable(kind, rows, isMarked = () => false) {
  const peak = Math.max(...rows.flat().map((value) => Math.abs(value) || 0));
  const decimals = clamp(2 - Math.floor(Math.log10(peak)), 0, 6); // three digits of the largest
  const short = (value) => value.toFixed(decimals).replace("-", "−").replace(/^(−?)0\./, "$1.");
  const cell = (value, y, x) =>
    make(
      `td${value === null ? ".padding" : ""}${isMarked(value, y, x) ? ".marked" : ""}`,
      { style: value === null ? undefined : shaded(value / peak), title: value ?? say("padding") },
      value === null ? "·" : Number.isInteger(value) ? figure(value, 7) : short(value),
    );
  return make(`table.numbers.${kind}`, rows.map((row, y) => make("tr", row.map((value, x) => cell(value, y, x)))));
}
