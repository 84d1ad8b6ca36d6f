// A small grid to change by hand. This is the one part of the page that computes its own results.

const POOLED = [[[1, 3, 2, 4], [5, 7, 6, 0], [2, 2, 9, 1], [4, 0, 3, 3]]];
const pooling = (kind) => ({ kind, image: POOLED, side: 2, stride: 2, padding: 0 });
const EXAMPLES = {
  convolution: {
    kind: "convolution", side: 3, stride: 1, padding: 1,
    image: [[[0, 1, 2, 3], [1, 2, 3, 0], [2, 3, 0, 1], [3, 0, 1, 2]]],
    filter: [[[0, 1, 2], [1, 2, 0], [2, 0, 1]]],
  },
  colour: { kind: "convolution", side: 1, stride: 1, padding: 0, image: [[[255]], [[192]], [[0]]], filter: [[[1]], [[2]], [[3]]] },
  average: pooling("average"),
  maximum: pooling("maximum"),
  norm: pooling("norm"),
  weighted: { kind: "weighted", image: [[[0, 0, 0], [0, 1, 0], [0, 0, 0]]], side: 3, stride: 1, padding: 0 },
};
const exampleOf = (name) => structuredClone({ filter: [[[1]]], ...EXAMPLES[name], name, window: 0 });
let bench = exampleOf("convolution");

const square = (side, cell) => range(side).map((y) => range(side).map((x) => cell(y, x)));

function bell(side) {
  const heights = square(side, (y, x) => Math.exp(-((y - (side - 1) / 2) ** 2 + (x - (side - 1) / 2) ** 2) / 2));
  return heights.map((row) => row.map((height) => height / sum(heights.flat())));
}

/** For each window, its corner, the cells of each channel under it, and its value. */
function slide({ kind, image, filter, side, stride, padding }) {
  const size = image[0].length, across = Math.floor((size + 2 * padding - side) / stride) + 1;
  const settings = { divisor: side * side, p: 2, weights: bell(side) };
  const windows = square(Math.max(across, 0), (row, column) => {
    const [top, left] = [row * stride - padding, column * stride - padding];
    const cells = image.map((plane) => square(side, (y, x) => plane[top + y]?.[left + x] ?? null));
    const value = POOLS[kind]?.value(cells[0], settings) ?? sum(cells.flatMap((each, c) => times(each, filter[c]).flat()));
    return { top, left, cells, value };
  });
  return { windows: windows.flat(), across, settings };
}

function editable(name, rows, margin, onEdit) {
  const cell = (y, x) => {
    if (rows[y]?.[x] === undefined) return make("td.padding", "·");
    const input = make("input", { type: "number", step: "any", value: rows[y][x], "aria-label": `${say(name)} ${y}, ${x}` });
    input.oninput = () => ((rows[y][x] = input.valueAsNumber || 0), onEdit());
    return make("td", input);
  };
  const cells = square(rows.length + 2 * margin, (y, x) => cell(y - margin, x - margin));
  return Object.assign(make(`table.numbers.editable.${name}`, cells.map((row) => make("tr", row))), { cells });
}

function workbenchView() {
  const body = make("div"), [output, steps, matrix] = [make("div"), make("div.steps"), make("div.scrolls")];
  let grids = [];

  function update() {
    const { windows, across, settings } = slide(bench), { kind, side, padding } = bench;
    if (!windows.length || (kind !== "convolution" && padding >= side)) {
      [steps, matrix].forEach((part) => fill(part));
      return fill(output, make("p.problem", say(windows.length ? "onlyPadding" : "noFit")));
    }
    const number = (bench.window = (bench.window + windows.length) % windows.length);
    const { top, left, cells, value } = windows[number];
    const isUnder = (index, start) => index - padding >= start && index - padding < start + side;
    for (const grid of grids) {
      grid.cells.forEach((row, y) => row.forEach((cell, x) => cell.classList.toggle("under", isUnder(y, top) && isUnder(x, left))));
    }
    const results = square(across, (y, x) => windows[y * across + x].value);
    const table = numberTable("output", results, (_, y, x) => y * across + x === number);
    table.querySelectorAll("td").forEach((cell, i) => (cell.onpointerover = () => i !== number && go(i)));
    fill(output, captioned(say("output"), table));
    const channels = cells.map((each, c) => ({ number: c, cells: each, weights: bench.filter[c] }));
    fill(steps, kind === "convolution" ? convolutionSteps(channels, undefined, value) : poolingSteps(kind, cells[0], settings, value));

    const column = (name, values, isMarked) => captioned(say(name), numberTable(name, values.map((each) => [each]), isMarked));
    const isCurrent = (_, y) => y === number;
    fill(matrix, make("div.equation.matrices",
      captioned("im2col", numberTable("im2col", windows.map((each) => each.cells.flat(2)), isCurrent)),
      kind === "convolution" ? [sign("×"), column("filter", bench.filter.flat(2)), sign("=")] : sign("→"),
      column("unrolled", windows.map((each) => each.value), isCurrent),
    ));
  }

  const go = (number) => ((bench.window = number), update());
  const resized = (planes, side) => planes.map((plane) => square(side, (y, x) => plane[y]?.[x] ?? 0));

  function rebuild(focus) {
    if (bench.kind !== "convolution") bench.image = bench.image.slice(0, 1);
    bench.filter = resized(bench.image.map((_, c) => bench.filter[c]), bench.side);
    grids = bench.image.map((plane) => editable("input", plane, bench.padding, update));
    const filters = bench.filter.map((plane) => editable("filter", plane, 0, update));
    const control = (key, options, value, change) =>
      labelled(say(`bench.${key}`), select(`bench-${key}`, options, value, (picked) => (change(picked), rebuild(`bench-${key}`))));
    const amount = (key, from, to, value = bench[key], change = (n) => (bench[key] = n)) =>
      control(key, range(to - from + 1).map((i) => [from + i, from + i]), value, (picked) => ((bench.window = 0), change(+picked)));
    const named = (names) => names.map((name) => [name, say(`kind.${name}`)]);
    fill(
      body,
      make("div.controls",
        control("example", named(Object.keys(EXAMPLES)), bench.name, (name) => (bench = exampleOf(name))),
        control("kind", named(["convolution", ...Object.keys(POOLS)]), bench.kind, (kind) => (bench.kind = kind)),
        amount("size", 1, 7, bench.image[0].length, (size) => (bench.image = resized(bench.image, size))),
        amount("side", 1, 5), amount("stride", 1, 4), amount("padding", 0, 2),
        make("div.stepper",
          make("button", { id: "bench-back", onclick: () => go(bench.window - 1) }, say("back")),
          make("button", { id: "bench-next", onclick: () => go(bench.window + 1) }, say("next")),
        ),
      ),
      make("div.desk",
        make("div",
          make("div.equation.bench",
            captioned(say("input"), make("div.equation", grids)),
            bench.kind === "convolution" && captioned(say("filter"), make("div.equation", filters)),
            step("→", output),
          ),
          steps,
        ),
        make("div", make("h3", say("im2col.title")), make("p.faint", say("im2col.about")), matrix),
      ),
    );
    update();
    if (focus) document.getElementById(focus).focus();
  }

  rebuild();
  return section("workbench", body);
}
