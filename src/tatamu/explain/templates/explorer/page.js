// The page as a whole. Changing the language builds it again, with what was chosen still chosen.

const picture = pictureOf(contents.picture);
let chosenLayer = Math.max(0, layers.findIndex((layer) => layer.parameters));

function omissions() {
  const maps = layers.filter((layer) => layer.isMap), dense = layers.filter((layer) => layer.units);
  const part = (key, shown, whole) => shown < whole && say(key, { shown: count(shown), whole: count(whole) });
  return [
    part("omitted.maps", sum(maps.map((layer) => layer.values.length)), sum(maps.map((layer) => layer.shape[0]))),
    part("omitted.weights", sum(dense.map((layer) => layer.units.length)), sum(dense.map((layer) => layer.shape[0]))),
    contents.heat && part("omitted.heat", contents.heat.classes.length, contents.classes.length),
    !contents.gallery && maps.length > 1 && say("omitted.favourites"),
  ].filter(Boolean);
}

function header() {
  const other = language === "ja" ? "en" : "ja";
  const onclick = () => ((language = other), build(), document.getElementById("language").focus());
  const best = range(contents.chances?.length ?? 0).sort((a, b) => contents.chances.at(b) - contents.chances.at(a));
  const switcher = make("button", { id: "language", lang: other, onclick }, other === "ja" ? "日本語" : "English");
  if (contents.views.length === 1) return make("nav", switcher);
  const jump = (view) => make("button.link", { onclick: () => document.getElementById(view).scrollIntoView() }, say(`${view}.title`));
  return [
    make("nav", contents.views.map(jump), switcher),
    make("header",
      make("div",
        make("h1", say("title", { name: contents.title })),
        make("p.faint", say("totals", { layers: count(layers.length - 1), parameters: count(contents.parameters) })),
        contents.note && make("p.problem", say(`note.${contents.note}`)),
      ),
      make("div.verdict", pictureOf(contents.picture),
        contents.chances && make("div.bars", { id: "answer" }, best.slice(0, 3).map((number) => bar(contents.classes[number], contents.chances.at(number))))),
    ),
  ];
}

function build() {
  const has = (view) => contents.views.includes(view);
  const layer = has("layer") && layerView();
  const network = (layer || has("network")) && networkView((number) => ((chosenLayer = number), layer && layer.show(number)));
  if (network) network.mark(chosenLayer);
  if (layer) layer.show(chosenLayer);
  const left = layer || has("shift") || has("grad-cam") ? omissions() : [];
  document.documentElement.lang = language;
  fill(
    document.body,
    header(),
    make("main", network, layer, has("workbench") && workbenchView(), has("shift") && shiftView(picture), has("grad-cam") && gradCamView(),
      left.length > 0 && section("omitted", make("ul", left.map((text) => make("li", text))))),
  );
}

picture.onload = build;
