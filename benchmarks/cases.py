"""What is timed, and the files that every engine builds it from."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the PyTorch twins

NETWORKS = {
    "lenet5": 128,
    "alexnet": 32,
    "vgg16": 8,
    "googlenet": 16,
    "resnet18": 32,
    "resnet50": 16,
}


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    trains: bool = False
    image: tuple[int, ...] = ()
    precision: str = "float32"
    device: str = "cpu"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image or ((1, 28, 28) if self.network == "lenet5" else (3, 224, 224))

    def __str__(self) -> str:
        return self.network + (" at " + "x".join(map(str, self.image)) if self.image else "")

    def suits(self, engine: str) -> bool:
        """tatamu has no MobileNet of its own, and ncnn no L2 pooling."""
        return (self.network, engine) not in [("mobilenet_v2", "tatamu"), ("l2_pool", "ncnn")]

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        images = rng.standard_normal((self.batch, *self.shape), np.float32)
        return images, rng.integers(0, 10, self.batch)

    def calibration(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal((8, *self.shape), np.float32)

    def file(self, folder: Path, suffix: str) -> Path:
        return folder / ("_".join([self.network, *map(str, self.shape)]) + suffix)


INFERENCE = [Case(name, batch) for name in NETWORKS for batch in (1, 16)]
TRAINING = [Case(name, batch, trains=True) for name, batch in NETWORKS.items()]
OTHERS = [
    Case("resnet152", 1),
    Case("googlenet_2014", 1),
    Case("alexnet_2012", 16),
    Case("mobilenet_v2", 1),
    Case("mobilenet_v2", 16),
    Case("resnet18", 100, image=(3, 32, 32)),
    Case("resnet18", 1, image=(3, 32, 32)),
    Case("resnet18", 3, image=(3, 375, 500)),
    Case("odd_channels", 3, image=(3, 75, 101)),
    *(Case(f"{kind}_pool", 8, image=(64, 56, 56)) for kind in ("max", "avg", "l2", "global")),
]


def layers(kit, name):
    """Small networks that read the same in `torch.nn` and in `tatamu.nn`."""
    if name == "odd_channels":
        widths = [(3, 21, 5, 1), (21, 37, 3, 2), (37, 75, 3, 1), (75, 131, 1, 1), (131, 99, 3, 1)]
        convs = (layer for sides in widths for layer in (kit.Conv2d(*sides), kit.ReLU()))
        return kit.Sequential(*convs, kit.AdaptiveAvgPool2d(1), kit.Flatten(), kit.Linear(99, 10))
    return {
        "max_pool": kit.MaxPool2d(3, 2, 1),
        "avg_pool": kit.AvgPool2d(2),
        "l2_pool": kit.LPPool2d(2, 2),
        "global_pool": kit.AdaptiveAvgPool2d(1),
    }.get(name)


def twin(case: Case):
    """The network in PyTorch. Dropout is off everywhere, so that losses can be compared."""
    import torch
    import torch_networks

    torch.manual_seed(0)
    builders = torch_networks.TWINS | {
        "resnet152": lambda classes: torch_networks.resnet([3, 8, 36, 3], True, classes),
        "mobilenet_v2": torch_networks.mobile,
    }
    if case.network not in builders:
        return layers(torch.nn, case.network)
    return builders[case.network](10 if case.network == "lenet5" else 1000)


def prepare(case: Case, folder: Path) -> None:
    """Writes its weights and, for the CPU, its ONNX file as PyTorch exports it and ncnn's files."""
    if case.file(folder, ".ncnn.param" if case.device == "cpu" else ".safetensors").exists():
        return
    import safetensors.torch
    import torch
    import torch_networks

    net, x = twin(case), torch.randn(2, *case.shape)
    for module in net.modules():  # so that signals neither fade nor explode
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
        elif isinstance(module, torch_networks.Block):  # or 50 of them amplify rounding 1000-fold
            torch.nn.init.constant_(getattr(module, f"bn{module.depth}").weight, 0.2)
    with torch.no_grad():
        net(torch.randn(8, *case.shape))
    safetensors.torch.save_file(net.eval().state_dict(), case.file(folder, ".safetensors"))
    if case.device != "cpu":
        return
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(net, (x,), case.file(folder, ".onnx"), dynamo=False, **names)
    torch.jit.trace(net, x[:1]).save(case.file(folder, ".pt"))
    shape = str([1, *case.shape]).replace(" ", "")
    convert = [Path(sys.executable).with_name("pnnx"), case.file(folder, ".pt").name]
    subprocess.run([*convert, f"inputshape={shape}", "fp16=0"], cwd=folder, capture_output=True)
    for leftover in ".pt", ".pnnx.bin", ".pnnx.onnx":
        case.file(folder, leftover).unlink(missing_ok=True)


def onnx_file(case: Case, folder: Path) -> Path:
    return case.file(folder, ".int8.onnx" if case.precision == "int8" else ".onnx")


def prepare_int8(case: Case, folder: Path) -> None:
    """With ONNX Runtime's own quantiser: QDQ, a scale for each filter, and unsigned activations."""
    if onnx_file(case, folder).exists():
        return
    from onnxruntime import quantization

    batches = iter([{"x": case.calibration()}])
    quantization.quantize_static(
        case.file(folder, ".onnx"),
        onnx_file(case, folder),
        SimpleNamespace(get_next=lambda: next(batches, None)),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
