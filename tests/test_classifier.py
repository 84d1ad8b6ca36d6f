"""fit, predict and evaluate."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

import tatamu
from tatamu import DataError, ModelFileError, ShapeError, TrainingError, nn


@pytest.fixture(scope="module")
def classifier(digit_run):
    return tatamu.load(digit_run[0] / "model.safetensors")


def accuracy(predictions, labels):
    return np.mean([p.label == str(label) for p, label in zip(predictions, labels, strict=True)])


def off_centre(digit):
    page = Image.new("L", (400, 300), 235)
    page.paste(
        ImageOps.invert(digit).resize((140, 140)).point(lambda v: 40 + v * 195 // 255), (230, 20)
    )
    return page


def photographed(digit):
    """Blue ink on grainy paper in uneven light, with a speck of dirt."""
    ink = np.asarray(off_centre(digit), float)
    ink[280:283, 10:13] = 40
    light = np.linspace(0.55, 1, 400) * np.linspace(1, 0.8, 300)[:, None]
    grey = ink * light + np.random.default_rng(0).normal(0, 4, ink.shape)
    return Image.fromarray(np.dstack([grey, grey, grey * 0.8 + 40]).clip(0, 255).astype("u1"))


def transparent(colour):
    def draw(digit):
        picture = Image.new("RGBA", (84, 84), colour)
        picture.putalpha(digit.resize((84, 84)))
        return picture

    return draw


@pytest.mark.parametrize(
    "dress",
    [
        lambda digit: digit,
        ImageOps.invert,
        lambda digit: ImageOps.invert(digit.crop(digit.getbbox())),
        lambda digit: Image.fromarray(np.asarray(digit).astype("u2") * 257),
        off_centre,
        photographed,
        transparent("black"),
        transparent("white"),
    ],
)
def test_ordinary_pictures_of_digits(dress, classifier, digits):
    pictures = [dress(Image.fromarray(image[0])) for image in digits.images[:100]]
    assert accuracy(classifier.predict(pictures), digits.labels[:100]) >= 0.94


def test_printed_digits_and_thin_pen_strokes(classifier):
    pictures = [Image.new("RGB", (600, 500), "white") for _ in range(12)]
    for digit in range(10):
        ImageDraw.Draw(pictures[digit]).text(
            (90, 40), str(digit), "navy", ImageFont.load_default(200)
        )
    ImageDraw.Draw(pictures[10]).line([(200, 100), (400, 100), (280, 420)], "black", 3)
    ImageDraw.Draw(pictures[11]).ellipse([(200, 80), (400, 420)], outline="black", width=3)
    assert accuracy(classifier.predict(pictures), [*range(10), 7, 0]) >= 11 / 12


def test_the_digit_rule_never_touches_arrays_or_other_models(classifier, digits):
    images, labels = digits.images[:200], digits.labels[:200]
    assert accuracy(classifier.predict(255 - images), labels) < 0.6
    other = tatamu.fit((images, labels), epochs=1, progress=False)
    assert not other.preprocessing.is_digit
    inverted = 255 - images[0, 0]
    assert other.predict(Image.fromarray(inverted)) == other.predict(inverted)


def test_arrays_in_any_usual_form_give_the_same_answers(classifier, digits):
    images = digits.images[:5]
    want = [p.probability for p in classifier.predict(images)]
    for form in images[:, 0], list(images), list(images[:, 0]), images / 255, images.astype(int):
        assert [p.probability for p in classifier.predict(form)] == pytest.approx(want, abs=1e-5)
    assert classifier.predict(images[0])[0].probability == pytest.approx(want[0], abs=1e-5)
    assert classifier.predict([]) == []


def test_arrays_of_the_wrong_scale_or_size_are_refused(classifier, digits):
    with pytest.raises(DataError, match="from 0 to 1, but these run from 0 to 255"):
        classifier.predict(digits.images[:5].astype("f"))
    with pytest.raises(DataError, match=r"\(N, 1, 28, 28\), not \(5, 1, 20, 28\)"):
        classifier.predict(digits.images[:5, :, :20])


@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x.astype("f")])
def test_a_model_trained_on_floats_takes_bytes_too(scale, digits):
    model = tatamu.fit((scale(digits.images), digits.labels), "mlp", epochs=2, progress=False)
    on_floats = model.evaluate((scale(digits.images), digits.labels)).accuracy
    assert model.evaluate((digits.images, digits.labels)).accuracy == on_floats > 0.8


def test_a_model_trained_on_other_numbers_refuses_pictures(digits):
    model = tatamu.fit((digits.images / 50 - 1, digits.labels), "mlp", epochs=1, progress=False)
    with pytest.raises(DataError, match="cannot take a picture"):
        model.predict(Image.new("L", (28, 28)))


def test_evaluation_figures(classifier, digits):
    result = classifier.evaluate("digits")
    answers = np.array([int(p.label) for p in classifier.predict(digits.images)])
    assert (result.count, result.accuracy) == (2000, np.mean(answers == digits.labels))
    assert result.confusion[4, 9] == np.sum((digits.labels == 4) & (answers == 9))
    assert result.per_class[7].recall == np.mean(answers[digits.labels == 7] == 7)
    assert result.per_class[7].precision == np.mean(digits.labels[answers == 7] == 7)


def test_classes_are_matched_by_name(digits):
    names = np.array(["zero", "one", "two"])
    some, rest = digits.labels < 3, np.isin(digits.labels, (0, 2))
    model = tatamu.fit((digits.images[some], names[digits.labels[some]]), epochs=5, progress=False)
    assert model.evaluate((digits.images[rest], names[digits.labels[rest]])).accuracy > 0.9
    with pytest.raises(DataError, match="'yew', which the model does not know"):
        model.evaluate((digits.images[:1], ["yew"]))
    with pytest.raises(DataError, match="label 3, but there are 3 classes"):
        model.evaluate((digits.images[:1], [3]))


def test_a_final_softmax_is_not_applied_twice(digits):
    results = []
    for ending in [], [nn.Softmax()]:
        net = nn.Sequential(nn.Flatten(), nn.Linear(784, 10, seed=0), *ending)
        model = tatamu.fit((digits.images, digits.labels), net, epochs=1, progress=False)
        results.append(model.predict(digits.images[:3]))
    assert results[0] == results[1]


def test_a_seed_gives_the_same_model_on_any_number_of_threads(digits):
    def weights(**options):
        model = tatamu.fit((digits.images, digits.labels), epochs=1, progress=False, **options)
        return model.network.state_dict()["fc1.weight"].tobytes()

    assert weights(threads=1) == weights(threads=3) != weights(seed=1)


def test_two_images_are_enough(digits):
    model = tatamu.fit((digits.images[:2], [0, 1]), epochs=20, progress=False)
    assert [p.label for p in model.predict(digits.images[:2])] == ["0", "1"]
    assert model.history[-1].validation_accuracy is None


def test_what_cannot_work_is_refused_before_training(digits, tmp_path):
    class NeedsBatchSize(nn.Linear):
        def forward(self, x):
            return super().forward(x.reshape(len(x), -1))

    data = digits.images, digits.labels
    for error, message, options in [
        (ModelFileError, r"x\.shape\[0\]", {"model": NeedsBatchSize(784, 10)}),
        (ShapeError, r"\(N, classes\)", {"model": nn.Conv2d(1, 10, 3)}),
        (DataError, "label 9", {"model": nn.Sequential(nn.Flatten(), nn.Linear(784, 5))}),
        (DataError, "only one class", {"data": (digits.images, 0 * digits.labels)}),
        (TrainingError, "diverged.*lower learning rate", {"lr": 1e30}),
    ]:
        with pytest.raises(error, match=message):
            tatamu.fit(**{"data": data} | options, out=tmp_path / "run", progress=False)
        assert not (tmp_path / "run").exists()
