// The same picture, moved a pixel at a time.

const shift = { direction: 0, distance: 1 };

function shiftView(picture) {
  const { farthest, changes, classes, chances, answers, pictures } = contents.shifts;
  const [, height, width] = layers[0].shape;
  const [amount, maps, bars, answer] = [make("output"), make("div.strip"), make("div.changes"), make("div.bars")];
  const scale = Math.max(1, changes.peak);

  function moved(right, down) {
    const source = make("canvas", { width, height }).getContext("2d");
    source.drawImage(picture, 0, 0);
    const { data } = source.getImageData(0, 0, width, height);
    return painted([height, width], (i) => {
      const from = clamp(Math.floor(i / width) - down, 0, height - 1) * width + clamp((i % width) - right, 0, width - 1);
      return data.subarray(4 * from, 4 * from + 3);
    });
  }

  function update() {
    const { direction, distance } = shift, place = [direction, distance + farthest];
    fill(amount, say("pixels", { count: figure(distance) }));
    fill(
      maps,
      captioned(say("picture"), moved(direction ? 0 : distance, direction ? distance : 0)),
      pictures.map((each) => captioned(`${nameOf(layers[each.layer])} #${each.channel}`, heatMap(each.maps.at(...place), 127))),
    );
    const changed = changes.at(...place);
    fill(bars, layers.map((layer, i) => bar(shortName(layer), changed.at(i) / scale, percent(changed.at(i)))));
    if (!contents.chances) return;
    const [best, now] = [answers.at(...place), chances.at(...place)];
    fill(
      answer,
      make("h3", say("answer")),
      !classes.includes(best) && bar(contents.classes[best], now.at(classes.length)),
      classes.map((number, rank) => bar(contents.classes[number], now.at(rank))),
    );
  }

  const slider = make("input", { id: "shift-distance", type: "range", min: -farthest, max: farthest, value: shift.distance });
  slider.oninput = () => ((shift.distance = slider.valueAsNumber), update());
  const directions = [[0, say("sideways")], [1, say("upAndDown")]];
  update();
  return section(
    "shift",
    make("div.controls",
      labelled(say("direction"), select("shift-direction", directions, shift.direction, (picked) => ((shift.direction = +picked), update()))),
      labelled(say("distance"), make("span.slider", slider, amount)),
    ),
    maps,
    make("div.halves", make("div", make("h3", say("change")), make("div.bars", { tabindex: 0, role: "group", "aria-label": say("change") }, bars)), answer),
  );
}
