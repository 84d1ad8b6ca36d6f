"""Times tatamu beside its peers, and rewrites the tables and the chart of docs/speed.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, mean, median

import clusters
import commands
import features
import numpy as np
import photos
import small_images
from cases import INFERENCE, OTHERS, TRAINING, Case
from llvmlite import binding
from race import KEEP_MEMORY, Entrant, race, race_all

from tatamu.models import ARCHITECTURES

DOCS = Path(__file__).parents[1] / "docs"
OURS = ["tatamu", "tatamu, from ONNX"]
PYTORCH = ["PyTorch", "torch.compile"]
RUNTIMES = ["ONNX Runtime", "OpenVINO", "ncnn"]


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1)]
    for row in rows:
        print(*row, sep=" | ", flush=True)
        lines.append(row)
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


class Suites:
    """Each method gives the text of one section."""

    def __init__(self, options):
        self.options = options

    def race(self, case, entrants):
        return race(case, entrants, self.options.folder, self.options.rounds)

    def against_peers(self, cases, ours, peers, avx2=False):
        """A row's ratio is the fastest peer's time over that of tatamu's slower way in."""
        ratios = []

        def row(case):
            taking_part = [Entrant(name, avx2=avx2) for name in ours + peers if case.suits(name)]
            ms = {
                entrant.engine: result.ms
                for entrant, result in self.race(case, taking_part).items()
            }
            ratios.append(
                min(ms[n] for n in peers if n in ms) / max(ms[n] for n in ours if n in ms)
            )
            times = (figure(ms[name]) if name in ms else "" for name in ours + peers)
            return [str(case), str(case.batch), *times, f"**{ratios[-1]:.2f}**"]

        text = table(["Network", "Batch", *ours, *peers, "Ratio"], map(row, cases))
        return (
            f"{text}\n\nGeometric mean **{geometric_mean(ratios):.2f}**, lowest {min(ratios):.2f}."
        )

    def machine(self):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
        packages = ", ".join(
            f"{n} {version(n)}" for n in ("torch", "onnxruntime", "openvino", "ncnn")
        )
        return f"Measured on {cpu} ({binding.get_host_cpu_name()}), with {packages}."

    def inference(self):
        return self.against_peers(INFERENCE, OURS, PYTORCH + RUNTIMES)

    def training(self):
        return self.against_peers(TRAINING, OURS[:1], PYTORCH)

    def others(self):
        return self.against_peers(OTHERS, OURS, PYTORCH[:1] + RUNTIMES)

    def calls(self):
        def side(engine, **settings):
            printed = commands.timed([sys.executable, features.__file__, engine], **settings)[1]
            return json.loads(printed)

        rounds = range(self.options.rounds)
        turns = [(side("tatamu"), side("PyTorch", **KEEP_MEMORY)) for _ in rounds]
        (ours, our_lengths), (theirs, their_lengths) = np.median(turns, 0).transpose(0, 3, 1, 2)
        np.testing.assert_allclose(our_lengths, their_lengths, rtol=1e-3)
        rows = (
            [name, *(f"{figure(a)} (**{b / a:.2f}**)" for a, b in zip(*times, strict=True))]
            for name, *times in zip(features.CALLS, ours, theirs, strict=True)
        )
        return table(["Call", *("x".join(map(str, x)) for x in features.SIZES.values())], rows)

    def avx2(self):
        inference = self.against_peers(INFERENCE, OURS[:1], ["PyTorch", "OpenVINO"], avx2=True)
        training = self.against_peers(TRAINING, OURS[:1], ["PyTorch"], avx2=True)
        return f"{inference}\n\nThe training step:\n\n{training}"

    def bfloat16(self):
        inference, training = (
            [replace(case, precision="bfloat16") for case in cases]
            for cases in (INFERENCE, TRAINING)
        )
        inference = self.against_peers(inference, OURS[:1], ["PyTorch", "OpenVINO"])
        training = self.against_peers(training, OURS[:1], PYTORCH)
        return f"{inference}\n\nThe training step:\n\n{training}"

    def int8(self):
        cases = [replace(case, precision="int8") for case in INFERENCE]
        return self.against_peers(cases, OURS[:1], RUNTIMES[:2])

    def memory(self):
        def row(case):
            entrants = [Entrant("tatamu"), Entrant("PyTorch", keeps_memory=False)]
            ours, theirs = (
                r.peak_mb for r in race(case, entrants, self.options.folder, 1).values()
            )
            return [
                str(case),
                str(case.batch),
                figure(ours),
                figure(theirs),
                f"**{ours / theirs:.2f}**",
            ]

        return table(["Network", "Batch", "tatamu", "PyTorch", "Share"], map(row, TRAINING[-2:]))

    def threads(self):
        def slowdowns(case, engine):
            entrants = [Entrant(engine, n) for n in (1, 2, 8)]
            one, two, many = (result.ms for result in self.race(case, entrants).values())
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
                try:
                    (crowded,) = self.race(case, entrants[1:2]).values()
                finally:
                    neighbour.kill()
            return one / two, many / two, crowded.ms / two

        def row(case):
            peer = "PyTorch" if case.trains else "ONNX Runtime"
            pairs = zip(slowdowns(case, "tatamu"), slowdowns(case, peer), strict=True)
            return [str(case), str(case.batch), *(f"{a:.2f} ({b:.2f})" for a, b in pairs)]

        cases = [Case(name, 16) for name in ("vgg16", "resnet18", "resnet50")] + [
            Case("resnet18", 1),
            TRAINING[0],
        ]
        return table(
            ["Network", "Batch", "One thread", "Eight threads", "A busy neighbour"], map(row, cases)
        )

    def commands(self):
        timings = commands.whole_commands(
            self.options.data, self.options.folder, self.options.rounds
        )
        rows = (
            [name, figure(a), figure(b), f"**{b / a:.2f}**", check] for name, a, b, check in timings
        )
        return table(["Command", "tatamu", "PyTorch script", "Ratio", "Results"], rows)

    def photos(self):
        flowers, folder = self.options.data / "flowers", self.options.folder
        timings = photos.whole_commands(flowers, folder, self.options.rounds)
        rows = ([name, figure(a), figure(b), f"**{b / a:.2f}**"] for name, a, b in timings)
        return table(["Command", "tatamu", "Script", "Ratio"], rows)

    def growth(self):
        measured = photos.growth(self.options.data / "flowers", self.options.folder)
        return table(["Photos", "ms for each", "Peak MB"], ([*map(figure, x)] for x in measured))

    def width(self):
        counts = 15, 150, 1500
        measured = photos.each_command(self.options.data / "flowers", self.options.folder, counts)
        rows = ([f"`{name}`", *map(figure, seconds)] for name, seconds in measured.items())
        return table(["Command", *(f"{count:,} photos" for count in counts)], rows)

    def accuracy(self):
        measured = photos.accuracy(self.options.data, self.options.folder)
        rows = ([name, figure(a), figure(b), f"{right:.1%}"] for name, a, b, right in measured)
        return table(["Photos", "In the run", "Tested", "Accuracy"], rows)

    def epoch(self, epochs=1, device="cpu"):
        cifar10, rounds = self.options.data / "cifar10", self.options.rounds
        measured = small_images.beside_pytorch(cifar10, epochs, device, rounds)
        rows = (
            [name, figure(a), figure(b), f"**{b / a:.2f}**", right]
            for name, a, b, right in measured
        )
        return table(["Precision", "tatamu", "PyTorch script", "Ratio", "Results"], rows)

    def scratch(self):
        def row(name, precision):
            seconds, accuracies = small_images.whole_runs(self.options.data / name, precision)
            each = ", ".join(f"{accuracy:.2f}" for accuracy in accuracies[0])
            return [name, precision, figure(seconds), each, *(f"{mean(a):.2f}" for a in accuracies)]

        header = ["Data", "Precision", "Seconds", "Each seed", "Mean", "One view", "In int8"]
        return table(header, [row("fashion-mnist", "float32"), row("cifar10", "bfloat16")])

    def explorer(self):
        photo, page = (
            next(self.options.data.glob("flowers/*/*.jpg")),
            self.options.folder / "page.html",
        )
        explore = [*commands.TATAMU, "explore", "resnet50", photo, "--out", page]
        seconds = median(commands.timed(explore)[0] for _ in range(3))
        size = page.stat().st_size / 1e6
        return f"With a warm cache, ResNet-50's page takes {seconds:.1f} s and is {size:.1f} MB."

    def compiling(self):
        rows = ([name, figure(seconds)] for name, seconds in commands.with_an_empty_cache())
        return table(["With an empty cache", "Seconds"], rows)

    def gpu(self):
        entrants, texts = [Entrant(name, threads=4) for name in OURS[:1] + PYTORCH], []
        for precision in "float32", "bfloat16":
            cases = [
                replace(case, precision=precision, device="cuda")
                for case in INFERENCE[::2] + TRAINING
            ]
            results = race_all(cases, entrants, self.options.folder, self.options.rounds)
            times = [[result.ms for result in row.values()] for row in results]
            rows = (
                [str(case), str(case.batch), *map(figure, (a, b, c, b / a, c / a))]
                for case, (a, b, c) in zip(cases, times, strict=True)
            )
            header = [precision, "Batch", "tatamu", *PYTORCH, "Against eager", "Against compiled"]
            mean_ratio = geometric_mean(eager / ours for ours, eager, _ in times)
            texts += [table(header, rows), f"Against eager PyTorch: **{mean_ratio:.2f}**."]
        return "\n\n".join(texts)

    def gpu_command(self):
        return self.epoch(ARCHITECTURES["quicknet"].quick_epochs, "cuda")

    def ranks(self):
        peers, batches = ["DDP", "DDP, compiled"], (32, 64)
        entrants = [(engine, 2, batch) for batch in batches for engine in ("tatamu", *peers)]
        alone, *ms = clusters.median_ms(
            [("tatamu", 1, 32), *entrants], self.options.folder, self.options.rounds
        )

        def row(batch, ours, *theirs):
            share, ratio = alone / 32 / 2 / (ours / batch), min(theirs) / ours
            return [
                str(batch),
                *map(figure, (ours, *theirs)),
                f"**{share:.0%}**",
                f"**{ratio:.2f}**",
            ]

        rows = row(32, *ms[:3]), row(64, *ms[3:])
        text = table(["Whole batch", "tatamu", *peers, "Of twice one rank's speed", "Ratio"], rows)
        return f"{text}\n\nOne rank takes {figure(alone)} ms for a batch of 32."

    def hosts(self):
        folder, rounds, links = self.options.folder, self.options.rounds, (10, 1)
        (alone,) = clusters.median_ms([("tatamu", 1, 32)], folder, rounds)
        measured = [clusters.across_a_network(folder, 64, f"{link}gbit", rounds) for link in links]
        rows = (
            [f"{link} Gbit/s", figure(ms), figure(sent), f"{alone / ms:.0%}"]
            for link, (ms, sent) in zip(links, measured, strict=True)
        )
        text = table(["Link", "ms", "MB sent by each", "Of twice one rank's speed"], rows)
        estimates = (
            [f"{cores} {'cores' if cores > 1 else 'core'}, {link} Gbit/s"]
            + [clusters.estimate(n, alone / cores, measured[0][1], link) for n in (8, 64)]
            for cores in (1, 8)
            for link in links
        )
        header = ["Estimate, not measured", "8 machines", "64 machines"]
        return f"{text}\n\nOne rank takes {figure(alone)} ms.\n\n{table(header, estimates)}"


def draw_chart(page):
    """From the ratios in the page's first two tables."""
    from matplotlib.figure import Figure

    figures = re.findall(r"\*\*([\d.]+)\*\* \|", page.read_text())
    ratios = dict(zip(INFERENCE + TRAINING, map(float, figures), strict=False))
    chart = Figure(figsize=(9, 2.6), layout="constrained")
    panels = {
        "Inference, batch 1": INFERENCE[::2],
        "Inference, batch 16": INFERENCE[1::2],
        "Training step": TRAINING,
    }
    for axes, (title, cases) in zip(
        chart.subplots(1, 3, sharex=True, sharey=True), panels.items(), strict=True
    ):
        bars = axes.barh(
            [str(case) for case in cases], [ratios[case] for case in cases], color="#2b6cb0"
        )
        axes.bar_label(bars, fmt="%.1f\N{MULTIPLICATION SIGN}", padding=3)
        axes.axvline(1, color="#1a202c", linewidth=1, linestyle="--")
        axes.set(title=title, xlim=(0, 1.2 * max(ratios[case] for case in INFERENCE + TRAINING)))
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    chart.supxlabel("Times as fast as the fastest peer (dashed), in float32 on two cores", size=10)
    chart.savefig(DOCS / "speed.png", dpi=110)


SECTIONS = [
    "machine",
    "inference",
    "training",
    "others",
    "calls",
    "avx2",
    "bfloat16",
    "int8",
    "memory",
    "threads",
    "commands",
    "photos",
    "growth",
    "width",
    "accuracy",
    "epoch",
    "scratch",
    "explorer",
    "compiling",
    "ranks",
    "hosts",
]
ON_A_GPU = ["gpu", "gpu_command"]  # only when named

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all of: {' '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--data",
        type=lambda text: Path(text).resolve(),
        default=os.environ.get("TATAMU_TEST_DATA", "data"),
        help="the folder with the tests' data sets",
    )
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir(), "tatamu-benchmarks")
    )
    suites, page = Suites(parser.parse_args()), DOCS / "speed.md"
    suites.options.folder.mkdir(exist_ok=True)
    chosen = suites.options.sections or SECTIONS
    for section in (name for name in SECTIONS + ON_A_GPU if name in chosen):
        text = f"<!-- {section} -->\n{getattr(suites, section)()}\n<!-- end -->"
        before, _, rest = page.read_text().partition(f"<!-- {section} -->")
        page.write_text(before + text + rest.partition("<!-- end -->")[2])
    if {"inference", "training"} & set(chosen):
        draw_chart(page)
