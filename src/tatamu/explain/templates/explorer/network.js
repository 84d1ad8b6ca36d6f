// The network as a diagram. It runs from left to right, and parallel branches get lanes of their own.

const CARD = { width: 82, gapAlong: 15, gapDown: 20, text: 76, preview: 38 };

function placesOfLayers() {
  const places = [], taken = new Set();
  for (const layer of layers) {
    const sources = layer.inputs.map((number) => places[number]);
    const column = Math.max(-1, ...sources.map((place) => place.column)) + 1;
    let lane = sources.length ? Math.min(...sources.map((place) => place.lane)) : 0;
    while (taken.has(`${column} ${lane}`)) lane++;
    taken.add(`${column} ${lane}`);
    places.push({ column, lane });
  }
  return { places, taken };
}

function previewOf(layer, most) {
  if (layer.kind === "input") return make("div.preview.whole", pictureOf(contents.picture));
  const planes = liveliest(layer, most).map((c) => planeOf(layer, c));
  return make(planes.length > 1 ? "div.preview" : "div.preview.whole", planes.map((plane) => heatMap(plane)));
}

function networkView(onChoice) {
  const { places, taken } = placesOfLayers();
  const [columns, lanes] = ["column", "lane"].map((key) => 1 + Math.max(...places.map((place) => place[key])));
  const previewRows = lanes === 1 ? 3 : lanes === 2 ? 2 : 1, height = CARD.text + CARD.preview * previewRows;
  const left = (column) => 4 + column * (CARD.width + CARD.gapAlong);
  const top = (lane) => CARD.gapDown + lane * (height + CARD.gapDown);

  function edge(from, to) {
    const [start, end] = [left(from.column) + CARD.width, left(to.column)];
    const [high, low] = [from, to].map((place) => top(place.lane) + height / 2);
    const bend = (x, a, b) => `L${x} ${a} C${x + 8} ${a} ${x + 2} ${b} ${x + 10} ${b}`;
    const skips = range(to.column - from.column - 1).some((i) => taken.has(`${from.column + 1 + i} ${from.lane}`));
    const road = skips ? top(from.lane) - CARD.gapDown / 2 : high;
    const way = `M${start} ${high} ${skips ? bend(start, high, road) : ""} ${bend(end - CARD.gapAlong, road, low)} H${end}`;
    return make(skips ? "path.skip" : "path", { d: `${way} m-4 -3 l4 3 l-4 3` });
  }

  const cards = layers.map((layer, number) => {
    const { column, lane } = places[number];
    const style = `left: ${left(column)}px; top: ${top(lane)}px; width: ${CARD.width}px; height: ${height}px`;
    return make(
      `button.card.${layer.parameters && layer.kind !== "normalise" ? "learnt" : "fixed"}`,
      { style, title: `${nameOf(layer)} (${layer.op})`, "data-name": layer.name, "data-op": layer.op },
      make("b", make("bdi", shortName(layer))),
      previewOf(layer, 2 * previewRows),
      make("span", sidesOf(layer.shape)),
      make("small", layer.parameters > 0 && say("weightCount", { count: count(layer.parameters) })),
      make("small", layer.field && say("sees", { sides: sidesOf(layer.field.map(([size]) => Math.round(size))) })),
    );
  });
  const diagram = choices("div.diagram", say("network.title"), cards, onChoice);
  Object.assign(diagram.style, { width: `${left(columns) - CARD.gapAlong + 4}px`, height: `${top(lanes) - CARD.gapDown + 8}px` });
  diagram.prepend(make("svg", layers.flatMap((layer, i) => layer.inputs.map((source) => edge(places[source], places[i])))));
  return Object.assign(section("network", make("div.scrolls", diagram)), { mark: diagram.mark });
}
