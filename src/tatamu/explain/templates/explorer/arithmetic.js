// One output value, worked out step by step. The network's layers and the workbench both use this.

const LARGEST_TABLE = 144, MOST_TERMS = 12;

const sign = (text) => make("span.sign", text);
const term = (name, value, caption) =>
  make(`span.term.${name}`, make("b", figure(value)), caption && make("small", caption));
const equation = (...parts) => make("div.equation", parts);
const step = (text, ...parts) => make("div.step", sign(text), parts); // a line breaks before it, not in it
const times = (a, b) => a.map((row, y) => row.map((value, x) => (value ?? 0) * b[y][x]));

function windowOf(plane, rows, columns) {
  return rows.map((y) => columns.map((x) => (y < 0 || x < 0 ? null : plane.at(y, x))));
}

function productsOf(cells, weights, weightsName) {
  if (cells.flat().length > LARGEST_TABLE) return say("largeWindow", { count: count(cells.flat().length) });
  return [
    captioned(say("window"), numberTable("window", cells)),
    step("×", captioned(say(weightsName), numberTable("weights", weights))),
    step("=", captioned(say("products"), numberTable("products", times(cells, weights)))),
  ];
}

const paddingNote = (cells) => cells?.flat().includes(null) && make("p.faint.small", say("aboutPadding"));

/** `channels` holds {number, cells, weights}. `hidden` more channels make up the rest of `result`. */
function convolutionSteps(channels, bias, result, hidden = 0) {
  const sums = channels.map(({ cells, weights }) => sum(times(cells, weights).flat()));
  const rest = result - sum(sums) - (bias ?? 0);
  const rows = channels.map(({ number, cells, weights }, i) =>
    make("div.equation.channel", productsOf(cells, weights, "filter"),
      channels.length + hidden > 1 && step("→", term("partial", sums[i], say("sumOfChannel", { number })))),
  );
  return [
    equation(
      term("sum", sum(sums), say(channels.length > 1 ? "sumOfChannels" : "sumOfProducts", { count: channels.length })),
      hidden > 0 && [sign("+"), term("rest", rest, say("otherChannels", { count: count(hidden) }))],
      bias !== undefined && [sign("+"), term("bias", bias, say("bias"))],
      sign("="),
      term("result", result, say("output")),
    ),
    make("div.channels", { tabindex: 0, role: "group", "aria-label": say("products") }, rows),
    paddingNote(channels[0]?.cells),
  ];
}

const POOLS = {
  average: {
    value: (cells, { divisor }) => sum(cells.flat()) / divisor,
    steps: (cells, { divisor }) => [term("sum", sum(cells.flat()), say("sum")), sign("÷"), term("divisor", divisor, say("cells"))],
  },
  maximum: {
    value: (cells) => Math.max(...cells.flat().map((value) => value ?? -Infinity)),
    steps: (cells) => term("largest", POOLS.maximum.value(cells), say("largest")),
  },
  norm: {
    powers: (cells, p) => sum(cells.flat().map((value) => Math.abs(value) ** p)),
    value: (cells, { p }) => POOLS.norm.powers(cells, p) ** (1 / p),
    steps: (cells, { p }) =>
      p === null
        ? term("largest", Math.max(...cells.flat().map(Math.abs)), say("largestSize"))
        : [sign(p === 2 ? "√" : ""), term("sum", POOLS.norm.powers(cells, p), say("sumOfPowers", { p })), p !== 2 && make("sup", `1/${p}`)],
  },
  weighted: {
    value: (cells, { weights }) => sum(times(cells, weights).flat()),
    steps: (cells, settings) => term("sum", POOLS.weighted.value(cells, settings), say("sumOfProducts")),
  },
};

function poolingSteps(kind, cells, settings, result) {
  const isLarge = cells.flat().length > LARGEST_TABLE;
  const isWinner = (value) => kind === "maximum" && value === POOLS.maximum.value(cells);
  const table = () => captioned(say("window"), numberTable("window", cells, isWinner));
  return [
    equation(POOLS[kind].steps(cells, settings), sign("="), term("result", result, say("output"))),
    make("div.channels", equation(kind === "weighted" || isLarge ? productsOf(cells, settings.weights, "weights") : table())),
    kind !== "maximum" && paddingNote(cells),
  ];
}

/** The value of `layer` at a place of a layer that it is broadcast to. */
function valueAt(layer, { channel, y, x }) {
  if (!layer.isMap) return layer.values.at(channel);
  const [c, row, column] = [channel, y, x].map((index, axis) => (layer.shape[axis] === 1 ? 0 : index));
  return c < layer.values.length ? layer.values.at(c, row, column) : undefined;
}

/** The input channels that a filter sees, and that the page has. */
function channelsSeenBy(layer, channel) {
  const first = Math.floor(channel / (layer.shape[0] / layer.groups)) * layer.depth;
  const numbers = range(layer.filters.shape[1]).map((i) => first + i);
  return numbers.filter((number) => number < layers[layer.inputs[0]].values.length);
}

// Each gives nothing where the page lacks what it needs.
const STEPS = {
  convolution(layer, source, { channel, y, x }, result) {
    const channels = channelsSeenBy(layer, channel).map((number, i) => ({
      number,
      cells: windowOf(source.values.at(number), layer.rows[y], layer.columns[x]),
      weights: layer.filters.at(channel, i).rows(),
    }));
    return convolutionSteps(channels, layer.bias?.at(channel), result, layer.depth - channels.length);
  },

  pool(layer, source, { channel, y, x }, result) {
    if (channel >= source.values.length) return;
    const { divisors, p, weights } = layer;
    const divisor = divisors?.shape.length ? divisors.at(y, x) : divisors?.values[0];
    const cells = windowOf(source.values.at(channel), layer.rows[y], layer.columns[x]);
    return poolingSteps(layer.kind, cells, { divisor, p, weights: weights?.rows() }, result);
  },

  dense(layer, source, { channel }, result) {
    const row = layer.units.indexOf(channel);
    if (row < 0) return;
    const terms = [...layer.weights.at(row).values].map((weight, i) => [i, source.values.at(i), weight]);
    const product = ([, value, weight]) => value * weight;
    const largest = terms.toSorted((a, b) => Math.abs(product(b)) - Math.abs(product(a))).slice(0, MOST_TERMS);
    const line = (name, pick, digits = 3) =>
      make(`tr.${name}`, make("th", say(name)), largest.map((each) => make("td", figure(pick(each), digits))));
    return [
      equation(
        term("sum", sum(terms.map(product)), say("sumOfAll", { count: count(terms.length) })),
        layer.bias && [sign("+"), term("bias", layer.bias.at(channel), say("bias"))],
        sign("="),
        term("result", result, say("output")),
      ),
      make("div.channels", captioned(say("largestProducts"), make("table.terms",
        line("inputNumber", (each) => each[0], 7), line("input", (each) => each[1]),
        line("weights", (each) => each[2]), line("products", product),
      ))),
    ];
  },

  normalise(layer, source, place, result) {
    const [mean, variance, scale, shift] = layer.numbers.at(place.channel).values;
    return equation(
      sign("("), term("input", valueAt(source, place), say("input")), sign("−"), term("mean", mean, say("mean")), sign(") ÷"),
      term("deviation", Math.sqrt(variance + layer.eps), say("deviation")), sign("×"), term("scale", scale, say("scale")),
      sign("+"), term("bias", shift, say("bias")), sign("="), term("result", result, say("output")),
    );
  },

  operation(layer, _, place, result) {
    const sources = layer.inputs.map((number) => layers[number]);
    const [a, b] = layer.operands.map((fixed) => {
      const source = fixed ? null : sources.shift();
      return source ? [valueAt(source, place), nameOf(source)] : [fixed.at(fixed.length > 1 ? place.channel : 0)];
    });
    if (a[0] === undefined || b[0] === undefined) return;
    return equation(term("first", ...a), sign(layer.sign), term("second", ...b), sign("="), term("result", result, say("output")));
  },

  function(layer, source, place, result) {
    const opening = layer.op === "relu" ? "max(0," : `${layer.op}(`;
    return equation(sign(opening), term("input", valueAt(source, place), say("input")), sign(") ="), term("result", result, say("output")));
  },
};

function arithmeticOf(layer, place) {
  const result = valueAt(layer, place), steps = STEPS[layer.kind in POOLS ? "pool" : layer.kind];
  return (
    steps?.(layer, layers[layer.inputs[0]], place, result) ??
    [equation(term("result", result, say("output"))), steps && make("p.faint", say("noArithmetic"))]
  );
}
