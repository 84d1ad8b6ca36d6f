// One layer: its maps and filters, and the arithmetic of the value that is pointed at.

function filterOf(layer, channel) {
  const filter = layer.filters.at(channel), { peak } = filter;
  if (layer.depth !== 3 || layer.inputs[0] !== 0) return heatMap(filter.at(0), peak);
  return painted(filter.shape.slice(1), (i) => range(3).map((c) => 128 + (127 * filter.at(c).values[i]) / peak));
}

/** The pixels of the picture that a unit sees, as top, left, rows and columns. */
function fieldOf(layer, y, x) {
  const [[rows, down, top], [columns, right, left]] = layer.field;
  return [top + y * down, left + x * right, rows, columns];
}

function favouritesOf(layer, channel) {
  const [, height, width] = layers[0].shape;
  const patches = layer.favourites.at(channel).rows().map(([image, y, x, value]) => {
    let [top, left, rows, columns] = fieldOf(layer, y, x);
    if (rows > height && columns > width) [top, left, rows, columns] = [0, 0, height, width];
    const picture = pictureOf(contents.gallery.pictures[image]);
    const shares = { top: -top / rows, left: -left / columns, width: width / columns, height: height / rows };
    for (const [name, share] of Object.entries(shares)) picture.style[name] = percent(share);
    return captioned(figure(value, 3), make("div.patch", picture));
  });
  return [make("h3", say("favourites", { count: count(contents.gallery.count) })), make("div.favourites", patches)];
}

/** A large map that follows the pointer and the arrow keys, beside what its value is made from. */
function inspector(layer, channel, onPlace) {
  const plane = planeOf(layer, channel), [height, width] = plane.shape, { values, peak } = plane;
  const output = framed(heatMap(plane), plane.shape), caption = make("span.place", { "aria-live": "polite" });
  const picture = framed(pictureOf(contents.picture), layers[0].shape.slice(1));
  const source = layers[layer.inputs[0]];
  const seen = layer.kind === "convolution" ? channelsSeenBy(layer, channel) : [channel];
  const read = layer.rows && liveliest(source, Infinity).find((number) => seen.includes(number));
  const hasWindow = layer.isMap && read !== undefined;
  const input = hasWindow && framed(heatMap(source.values.at(read)), source.shape.slice(1));
  let [y, x] = [0, 0];

  function pointAt(row, column) {
    const index = Math.min(clamp(row, 0, height - 1) * width + clamp(column, 0, width - 1), values.length - 1);
    [y, x] = [Math.floor(index / width), index % width];
    output.mark(y, x);
    const name = layer === layers[contents.scores] ? `: ${contents.classes[index]}` : "";
    fill(caption, layer.isMap ? say("place", { channel, y, x }) : say("unit", { index }) + name);
    if (layer.field) picture.mark(...fieldOf(layer, y, x));
    if (input) {
      const [rows, columns] = [layer.rows[y], layer.columns[x]].map((taps) => taps.filter((tap) => tap >= 0));
      input.mark(rows[0], columns[0], rows.at(-1) - rows[0] + 1, columns.at(-1) - columns[0] + 1);
    }
    onPlace(layer.isMap ? { channel, y, x } : { channel: index, y: 0, x: 0 });
  }

  Object.assign(output, { id: "output", tabIndex: 0, role: "application", ariaLabel: say("pointHere") });
  output.onpointermove = output.onpointerdown = (event) => {
    const box = output.getBoundingClientRect();
    const place = [((event.clientY - box.top) / box.height) * height, ((event.clientX - box.left) / box.width) * width];
    const [row, column] = place.map(Math.floor);
    if (row !== y || column !== x) pointAt(row, column);
  };
  onArrows(output, (down, right) => pointAt(y + down, x + right));
  const largest = values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
  pointAt(Math.floor(largest / width), largest % width);
  return make(
    "div.inspector",
    make("figure.main", output, legend(figure(-peak, 3), [-1, -0.5, 0, 0.5, 1].map(colourOf), figure(peak, 3)), make("figcaption", caption)),
    input && captioned(say("windowIn", { name: nameOf(source), channel: read }), input),
    layer.field && captioned(say("fieldIn"), picture),
  );
}

function layerView() {
  const body = make("div"), view = section("layer", body);

  view.show = (number) => {
    const layer = layers[number], shown = layer.values.length;
    const [detail, steps, favourites] = [make("div"), make("div.steps", { id: "steps" }), make("div")];
    const showChannel = (channel) => {
      fill(detail, inspector(layer, channel, (place) => fill(steps, arithmeticOf(layer, place))));
      fill(favourites, layer.favourites && favouritesOf(layer, channel));
    };
    const buttons = range(layer.isMap ? shown : 0).map((channel) =>
      make("button.map", { "aria-label": say("channel", { channel }) },
        layer.filters && make("span.filter", filterOf(layer, channel)), heatMap(layer.values.at(channel)), make("small", channel)),
    );
    const channels = choices("div.maps", say("maps"), buttons, showChannel);
    const whole = layer.isMap ? layer.shape[0] : layer.shape.reduce((a, b) => a * b, 1);
    const facts = [
      layer.ownsName && layer.op, sidesOf(layer.shape), layer.parameters && say("weightCount", { count: count(layer.parameters) }),
      layer.multiplyAdds && say("multiplyAdds", { count: count(layer.multiplyAdds) }),
    ];
    const about = `about.${layer.op}` in contents.words ? layer.op : layer.kind;
    fill(
      body,
      make("div.heading", make("h3", nameOf(layer)), facts.filter(Boolean).map((fact) => make("span.chip", fact))),
      make("p", say(`about.${about}`)),
      layer.isMap && channels,
      shown < whole && make("p.faint.small", say(layer.isMap ? "someChannels" : "someValues", { shown: count(shown), whole: count(whole) })),
      layer.filters?.length > shown && [
        make("h3", say("allFilters", { count: layer.filters.length })),
        make("div.filters", range(layer.filters.length).map((channel) => filterOf(layer, channel))),
      ],
      make("div.workings", detail, steps),
      favourites,
    );
    const [first] = liveliest(layer, 1);
    channels.mark(first);
    showChannel(first);
  };
  return view;
}
