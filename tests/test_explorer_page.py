"""The explorer's page, in a real browser. Its numbers are checked against the reference."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import assert_close, command
from playwright.sync_api import expect, sync_playwright

import tatamu
from tatamu import nn
from tatamu.explain.explorer import WORDS
from tatamu.explain.grad_cam import RAMP
from tatamu.nn import functional as F

pytestmark = pytest.mark.browser

HOSTILE = '</script><img src=x onerror="alert(1)">'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need chromium on the PATH."
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page. It must get through the test with no message and no request of its own."""
    complaints, pages = [], []

    def open_page(path, width=1300, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        allowed = ("data:", path.as_uri())
        page.on("request", lambda r: r.url.startswith(allowed) or complaints.append(r.url))
        page.goto(path.as_uri())
        page.wait_for_selector("nav, iframe")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").strip("%").replace("·", "0"))


def term(page, name, within="#steps"):
    return number(page.locator(f"{within} .term.{name} b").first.inner_text())


def table(page, selector):
    rows = page.locator(selector).first.locator("tr").all()
    return np.array(
        [[number(cell) for cell in row.locator("td").all_inner_texts()] for row in rows]
    )


def point_at(page, name, channel, y, x, shape):
    page.locator(f'.card[data-name="{name}"]').first.click()
    if channel is not None:
        page.locator("button.map").nth(channel).click()
    box = page.locator("#output").bounding_box()
    place = {"x": (x + 0.5) / shape[1] * box["width"], "y": (y + 0.5) / shape[0] * box["height"]}
    page.locator("#output").hover(position=place)


def exact(network, x):
    return tatamu.compile(network, device="reference")(x[None])[0]


def near(value):
    return pytest.approx(value, rel=2e-4, abs=2e-4)


@pytest.fixture(scope="module")
def lenet(digit_run, digits, tmp_path_factory):
    classifier, path = tatamu.load(digit_run[0]), tmp_path_factory.mktemp("page") / "lenet.html"
    network = tatamu.create_model("lenet5")
    network.load_state_dict(classifier.network.state_dict())
    tatamu.explore(classifier, digits.images[0], (digits.images, digits.labels)).save(path)
    return path, network, classifier


def test_the_command_with_no_arguments(visit, tmp_path):
    assert command("explore", cwd=tmp_path).stdout == "Saved page.html\n"
    page = visit(tmp_path / "page.html")
    assert page.locator("#answer bdi").first.inner_text() == "7"
    assert page.locator(".card").count() == 13
    assert page.locator('[data-name="conv2"]').inner_text().split("\n")[1:] == [
        *("16\N{MULTIPLICATION SIGN}10\N{MULTIPLICATION SIGN}10", "2,416 params"),
        "sees 14\N{MULTIPLICATION SIGN}14",
    ]
    assert page.locator(".patch").count() == 8
    assert page.locator("#omitted").count() == 0


def test_a_convolutions_a_pools_and_a_dense_layers_arithmetic(lenet, digits, visit):
    path, network, classifier = lenet
    page, x = visit(path), classifier.preprocessed(digits.images[0])

    point_at(page, "conv2", 11, 3, 6, (10, 10))
    window, weights = exact(network[:3], x)[:, 3:8, 6:11], network.conv2.weight.data[11]
    assert term(page, "result") == near(exact(network[:4], x)[11, 3, 6])
    assert term(page, "bias") == near(network.conv2.bias.data[11])
    assert term(page, "sum") == near((window * weights).sum())
    partial = map(number, page.locator("#steps .partial b").all_inner_texts())
    assert list(partial) == near((window * weights).sum((1, 2)))
    for name, want in ("window", window), ("weights", weights), ("products", window * weights):
        assert_close(table(page, f"#steps .channel:nth-child(4) .{name}"), want[3], 0.006)

    point_at(page, "pool1", 2, 4, 9, (14, 14))
    assert term(page, "sum") == near(exact(network[:2], x)[2, 8:10, 18:20].sum())
    assert term(page, "divisor") == 4
    assert term(page, "result") == near(exact(network[:3], x)[2, 4, 9])

    point_at(page, "fc3", None, 1, 2, (2, 5))
    assert page.locator(".place").inner_text() == "Unit 7: 7"
    assert term(page, "result") == near(score := exact(network, x)[7])
    assert term(page, "sum") + term(page, "bias") == near(score)


def test_the_patches_that_excite_a_filter_most(lenet, digits, visit):
    path, network, classifier = lenet
    point_at(page := visit(path), "conv2", 5, 0, 0, (10, 10))
    x = classifier.preprocessing.from_arrays(digits.images)
    peaks = tatamu.compile(network[:4], device="reference")(x)[:, 5].max((1, 2))
    shown = map(number, page.locator(".favourites figcaption").all_inner_texts())
    assert list(shown) == pytest.approx(np.sort(peaks)[:-9:-1], rel=0.006)


def test_shifting(lenet, digits, visit):
    path, network, classifier = lenet
    page, x = visit(path), classifier.preprocessed(digits.images[0])
    page.select_option("#shift-direction", "1")
    page.focus("#shift-distance")
    for _ in range(5):
        page.keyboard.press("ArrowLeft")
    moved = np.pad(x, [(0, 0), (0, 4), (0, 0)], mode="edge")[:, 4:]
    shown = [number(text) for text in page.locator(".changes .amount").all_inner_texts()]
    for depth in 1, 6, 12:
        still, now = (exact(network[:depth], image) for image in (x, moved))
        change = 100 * np.linalg.norm(now - still) / np.linalg.norm(still)
        assert shown[depth] == pytest.approx(change, abs=0.06)
    chances = F.softmax(exact(network, moved)[None] / classifier.temperature)[0]
    seven = page.locator("#shift .halves > .bars .bar", has=page.locator("bdi", has_text="7"))
    assert number(seven.locator(".amount").inner_text()) == pytest.approx(
        100 * chances[7], abs=0.06
    )


def test_grad_cam_for_any_class(lenet, digits, visit):
    path, _, classifier = lenet
    page = visit(path)
    assert page.locator("#heat-class option").count() == 10
    read = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 10, 10).data]"
    for rank, text in enumerate(page.locator("#heat-class option").all_inner_texts()):
        page.select_option("#heat-class", str(rank))
        colours = np.reshape(page.eval_on_selector(".overlay canvas", read), (10, 10, 4))
        shares = np.interp(colours[..., 1], [green for _, green, _ in RAMP], np.linspace(0, 1, 5))
        heat = classifier.grad_cam(digits.images[0], text[0]).heat
        np.testing.assert_allclose(shares, heat / (heat.max() or 1), atol=0.015)


def test_the_workbench_opens_on_the_worked_values(lenet, visit):
    page, output = visit(lenet[0]), "#workbench .bench .output"
    want = [[2, 7, 9, 14], [7, 14, 23, 6], [9, 23, 8, 4], [14, 6, 4, 6]]
    assert table(page, output).tolist() == want
    image = (np.arange(4)[:, None] + np.arange(4)) % 4
    assert (table(page, ".im2col") == F.im2col(image[None, None], 3, 1, 1)).all()
    for _ in range(6):
        page.click("#bench-next")
    assert term(page, "result", "#workbench") == 23
    for example, want in {
        "colour": [[639]],
        "average": [[4, 3], [2, 4]],
        "maximum": [[7, 6], [4, 9]],
        "norm": np.sqrt([[84, 56], [24, 100]]),
        "weighted": [[0.20418]],
    }.items():
        page.select_option("#bench-example", example)
        assert_close(table(page, output), want, 0.005)
        assert term(page, "result", "#workbench") == near(want[0][0])


def test_the_workbench_agrees_with_the_reference_as_it_is_changed(lenet, visit, rng):
    page, image, filter_ = visit(lenet[0]), rng.integers(-9, 9, (5, 5)), rng.integers(-3, 3, (3, 3))
    page.select_option("#bench-size", "5")
    page.select_option("#bench-stride", "2")
    for name, values in ("input", image), ("filter", filter_):
        for box, value in zip(
            page.locator(f".editable.{name} input").all(), values.flat, strict=True
        ):
            box.fill(str(value))
    (convolution := nn.Conv2d(1, 1, 3, 2, 1, bias=False)).weight.data = filter_[None, None]
    for kind, layer in {
        "convolution": convolution,
        "maximum": nn.MaxPool2d(3, 2, 1),
        "average": nn.AvgPool2d(3, 2, 1),
        "weighted": nn.WeightedAvgPool2d(3, 2, 1),
    }.items():
        page.select_option("#bench-kind", kind)
        assert_close(table(page, "#workbench .bench .output"), exact(layer, image[None])[0], 0.006)
    page.select_option("#bench-side", "1")
    expect(page.locator("#workbench .problem")).to_contain_text("nothing but padding")


def test_the_keyboard_alone_reaches_a_value(lenet, digits, visit):
    path, network, classifier = lenet
    (page := visit(path)).focus("#language")
    for key in "Tab", "ArrowRight", "ArrowRight", "Tab", "ArrowRight", "Tab", "ArrowDown":
        page.keyboard.press(key)
    assert page.locator(".heading h3").inner_text() == "pool1"
    channel, y, x = map(int, re.findall(r"\d+", page.locator(".place").inner_text()))
    maps = exact(network[:3], classifier.preprocessed(digits.images[0]))
    assert (y - 1, x) == np.unravel_index(maps[channel].argmax(), (14, 14))
    assert term(page, "result") == near(maps[channel, y, x])


def test_japanese_and_a_narrow_screen(lenet, visit):
    page = visit(lenet[0], width=360)
    page.locator('[data-name="conv2"]').click()
    page.click("#language")
    assert page.locator("#workbench h2").inner_text() == "作業台"
    assert page.locator(".heading h3").inner_text() == "conv2"
    assert page.evaluate("document.documentElement.lang") == "ja"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert visit(lenet[0], locale="ja-JP").locator("#language").inner_text() == "English"
    for english, japanese in json.loads(WORDS.read_bytes()).values():
        assert sorted(re.findall("{.*?}", english)) == sorted(re.findall("{.*?}", japanese))


class Zoo(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(3, 8, (2, 3), (2, 1), 1, 2, seed=0), nn.BatchNorm2d(8))
        self.stem[1].running_mean.data = self.stem[1].bias.data = np.linspace(-1, 1, 8)
        self.largest, self.mean = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, False, False)
        self.bell, self.norm = nn.WeightedAvgPool2d(3, 2, 1), nn.LPPool2d(3, 2)
        self.grouped = nn.Conv2d(24, 24, 3, padding=1, groups=3, seed=1)
        self.bins, self.head = nn.AdaptiveAvgPool2d((2, 3)), nn.Linear(48, 3, seed=2)

    def forward(self, x):
        x = F.gelu(self.stem(x))
        x = F.cat([self.largest(x), self.mean(x), self.bell(x)], 1)
        x = (x - self.grouped(x)) * x.mean((2, 3), keepdim=True).sigmoid() / 3
        features = F.cat([self.norm(x).amax((2, 3)), self.bins(x).sum((2, 3))], 1)
        return F.softmax(self.head(F.dropout(features)))


RULES = {
    "conv2d": lambda t: t["sum"] + t.get("bias", 0) + t.get("rest", 0),
    "batch_norm": lambda t: (t["input"] - t["mean"]) / t["deviation"] * t["scale"] + t["bias"],
    "lp_pool2d": lambda t: t["sum"] ** (1 / 3),
    "sub": lambda t: t["first"] - t["second"],
    "add": lambda t: t["first"] + t["second"],
    "mul": lambda t: t["first"] * t["second"],
    "div": lambda t: t["first"] / t["second"],
    "relu": lambda t: max(t["input"], 0),
    **dict.fromkeys(["max_pool2d", "amax"], lambda t: t["largest"]),
    **dict.fromkeys(["linear", "weighted_avg_pool2d"], lambda t: t["sum"] + t.get("bias", 0)),
    **dict.fromkeys(
        ["avg_pool2d", "adaptive_avg_pool2d", "mean", "total"], lambda t: t["sum"] / t["divisor"]
    ),
}
EVERY_LAYERS_TERMS = """() => [...document.querySelectorAll(".card")].map((card) => {
    card.click();
    [...document.querySelectorAll("button.map")].at(-1)?.click();
    const terms = [...document.querySelectorAll("#steps .term")];
    return [card.dataset.op, terms.map((term) => [term.classList[1], term.firstChild.textContent])];
})"""


def check_every_layer(page):
    """Gives the operators whose shown terms added up to the engine's output."""
    checked = set()
    for op, shown in page.evaluate(EVERY_LAYERS_TERMS):
        terms = {name: number(text) for name, text in shown}
        if op in RULES and len(terms) > 1:
            assert RULES[op](terms) == pytest.approx(terms["result"], rel=5e-3, abs=5e-3), op
            checked.add(op)
    return checked


@pytest.mark.parametrize("ending", ["safetensors", "onnx"])
def test_every_kind_of_layer_adds_up_and_names_stay_text(ending, visit, tmp_path, rng):
    steps, model = tatamu.Preprocessing((3, 17, 14)), tmp_path / f"<b>zoo.{ending}"
    tatamu.Classifier(Zoo(), [HOSTILE, "b", "c"], steps).save(model)
    tatamu.explore(model, rng.random((3, 17, 14))).save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    checked = check_every_layer(page)
    assert checked >= (RULES.keys() - {"add", "relu"} if ending == "safetensors" else {"conv2d"})
    assert page.locator("path.skip").count() >= 1
    assert HOSTILE in page.locator("#answer bdi").all_inner_texts()
    assert page.locator("h1").inner_text() == f"Inside <b>zoo.{ending}"


@pytest.mark.parametrize("network", ["mlp", "lenet5_1998", "no classifier"])
def test_unusual_networks(network, visit, tmp_path):
    if network == "no classifier":
        tatamu.save_onnx(nn.Conv2d(2, 3, 3), network := tmp_path / "net.onnx", (2, 9, 9))
    tatamu.explore(network).save(tmp_path / "page.html")
    assert check_every_layer(page := visit(tmp_path / "page.html"))
    assert page.locator("header .problem").count() == 1


class Odd(nn.Module):
    def __init__(self, wiring):
        self.wiring, self.dense = wiring, nn.Linear(36, 36, seed=0)
        self.first, self.second = (nn.Conv2d(1, 1, 3, padding=1, seed=seed) for seed in (1, 2))

    def forward(self, x):
        return self.wiring(self, x)


WIRINGS = {
    "maps from a vector": lambda m, x: m.first(m.dense(x.flatten(1)).reshape(-1, 1, 6, 6)),
    "a second result": lambda m, x: (m.dense((y := m.first(x)).flatten(1)), m.second(y)),
    "a matrix as result": lambda m, x: F.im2col(m.first(x), 3),
}


@pytest.mark.parametrize("name", WIRINGS)
def test_networks_that_are_no_plain_classifiers(name, visit, tmp_path, rng):
    images = rng.standard_normal((3, 1, 6, 6))
    shown = tatamu.explore(Odd(WIRINGS[name]), images[0], (images, [0, 1, 0]), device="reference")
    shown.save(tmp_path / "page.html")
    assert "conv2d" in check_every_layer(page := visit(tmp_path / "page.html"))
    assert not re.search("undefined|NaN", page.locator("body").inner_text())
    assert page.locator(".overlay").count() == (name == "a second result")


def test_numbered_layers_are_named_by_what_they_do_and_wide_filters_fit(visit, tmp_path, rng):
    network = nn.Sequential(nn.Conv2d(3, 1, 7, seed=0))
    tatamu.explore(network, rng.random((3, 7, 7)), device="reference").save(tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator(".card b").all_inner_texts() == ["Picture", "conv2d"]
    assert page.locator("header p").inner_text().startswith("1 layer, 148 parameters.")
    assert page.eval_on_selector("#steps .channels", "box => box.scrollWidth <= box.clientWidth")


def test_a_view_in_a_notebook(visit, tmp_path, rng):
    shown = tatamu.explore(Zoo(), rng.random((3, 17, 14))).view("workbench", language="ja")
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{shown._repr_html_()}", "utf-8")
    expect(visit(tmp_path / "notebook.html").frame_locator("iframe").locator("h2")).to_have_text(
        ["作業台"]
    )


@pytest.mark.datasets
def test_resnet50_fits_in_15_megabytes_and_says_what_it_leaves_out(datasets, visit, tmp_path):
    photo, path = sorted(datasets.glob("flowers/daisy/*"))[0], tmp_path / "page.html"
    assert command("explore", "resnet50", photo, "--out", path).returncode == 0
    assert path.stat().st_size < 15e6
    page = visit(path)
    assert page.locator("#answer bdi").first.inner_text() == "daisy"
    assert re.search(r"of the [\d,]+ feature maps", page.locator("#omitted").inner_text())
    assert page.locator("#heat-class option").count() == 1000
    assert check_every_layer(page) >= {"conv2d", "batch_norm", "add", "linear", "max_pool2d"}

    point_at(page, "layer1.0.conv1", 2, 20, 31, (56, 56))
    network, x = tatamu.create_model("resnet50", pretrained=True), tatamu.load("resnet50")
    front = nn.Sequential(network[:4], network.layer1[0].conv1)
    assert term(page, "result") == near(exact(front, x.preprocessed(photo))[2, 20, 31])


def test_the_training_report_needs_no_network_either(digit_run, browser):
    page, requests = browser.new_page(viewport={"width": 360, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (digit_run[0] / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".matrix td.right").count() == 10
