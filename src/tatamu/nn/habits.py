"""What to write in place of the PyTorch names that tatamu lacks."""

from collections.abc import Mapping
from typing import NoReturn

from tatamu.errors import MissingNameError

ON_MODULES = {
    "train eval training": "There is no mode: a call infers, and a compiled step trains.",
    "to cuda cpu half float": "Pass device= and precision= to tatamu.compile or compile_step.",
    "modules children apply": "Use named_modules() or named_children().",
    "register_buffer": "Assign an nn.Buffer to an attribute.",
    "requires_grad_": "Use freeze() and unfreeze().",
    "zero_grad": "A step from tatamu.compile_step does all of an update.",
}
ON_TENSORS = {
    "dim numel": "Use ndim and shape.",
    "contiguous clone float to": "Leave it out: tatamu chooses layouts, and all is float32.",
    "expand expand_as": "Leave it out: operators broadcast.",
    "chunk split": "Use slices.",
    "max": "Use amax.",
    "softmax log_softmax": "Use the function in tatamu.nn.functional.",
    "backward grad": "Use tatamu.compile_step or tatamu.grad.",
}
ON_OPTIMIZERS = {"step zero_grad": "tatamu.compile_step(net, optimizer) does all of an update."}
IN_NN = {
    "ModuleList ModuleDict": "Use a list or a dict.",
    "CrossEntropyLoss MSELoss": "Give compile_step loss=F.cross_entropy or loss=F.mse_loss.",
    "BatchNorm1d": "BatchNorm2d also takes (N, C) and (N, C, L).",
    "init": "Assign an array to the weight's data.",
}
IN_OPTIM = {
    "Adam": "Use AdamW(weight_decay=0).",
    "lr_scheduler": "Pass a schedule as the setting, as in lr=optim.one_cycle(0.01, steps).",
}


def missing(owner: str, name: str, advice: Mapping[str, str]) -> NoReturn:
    found = (text for names, text in advice.items() if name in names.split())
    raise MissingNameError(" ".join([f"{owner} has no attribute {name!r}.", *found]))


def kind_of(value: object) -> str:
    """For a message. Both libraries have a `ReLU`."""
    is_pytorchs = any(kind.__module__.startswith("torch.") for kind in type(value).__mro__)
    return "PyTorch's " * is_pytorchs + type(value).__name__
