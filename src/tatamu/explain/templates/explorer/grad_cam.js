// Where the evidence for a class lies.

let explained = 0;

function gradCamView() {
  if (!contents.heat) return section("grad-cam", make("p", say("noHeat")));
  const { layer, classes, maps, ramp, opacity } = contents.heat, [, height, width] = layers[0].shape;
  const style = `aspect-ratio: ${width} / ${height}`, overlay = make("div.frame.overlay", { style });
  const caption = make("span");

  function update() {
    const map = maps.at(explained), heat = painted(map.shape, (i) => along(ramp, map.values[i] / 255));
    heat.style.opacity = opacity;
    fill(overlay, pictureOf(contents.picture), heat);
    fill(caption, say(map.peak ? "heatOf" : "noEvidence", { name: nameOf(layers[layer]), sides: sidesOf(map.shape) }));
  }

  const options = classes.map((number, i) => [i, `${contents.classes[number]} (${percent(contents.chances.at(number))})`]);
  update();
  return section(
    "grad-cam",
    make("div.controls", labelled(say("class"), select("heat-class", options, explained, (picked) => ((explained = +picked), update())))),
    make("div.pair",
      captioned(say("picture"), make("div.frame", { style }, pictureOf(contents.picture))),
      captioned(caption, overlay, legend(say("less"), ramp, say("more"))),
    ),
  );
}
