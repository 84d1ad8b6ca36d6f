"""Each engine at its best, as a function from a case to a call that takes no arguments.

A call takes NumPy arrays and gives a NumPy array: the scores or, in training, the loss.
"""

from functools import partial

import numpy as np
from cases import layers, onnx_file, twin

SGD = {"lr": 1e-4, "momentum": 0.9}


def tatamu(case, folder, threads, avx2, from_onnx=False):
    import safetensors.numpy

    import tatamu

    (x, labels), options = (
        case.inputs(),
        {
            "threads": threads,
            "device": "cpu:avx2" if avx2 else case.device,
            "precision": case.precision,
        },
    )
    if case.device == "cuda":  # as for PyTorch, the images are there already
        import cupy

        x = cupy.asarray(x)
    if from_onnx:
        net = tatamu.load_onnx(case.file(folder, ".onnx"))
    else:
        is_built_in = case.network in tatamu.models.ARCHITECTURES
        net = tatamu.create_model(case.network) if is_built_in else layers(tatamu.nn, case.network)
        net.load_state_dict(
            safetensors.numpy.load_file(case.file(folder, ".safetensors")), strict=False
        )
    if case.precision == "int8":
        net = tatamu.quantize(net, case.calibration())
    if not case.trains:
        return partial(tatamu.compile(net, **options), x)
    for _, module in net.named_modules():
        if isinstance(module, tatamu.nn.Dropout):
            module.p = 0
    return partial(tatamu.compile_step(net, tatamu.optim.SGD(**SGD), **options), x, labels)


def pytorch(case, folder, threads, avx2, compiled=False):
    import safetensors.torch
    import torch

    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    graphs = {"triton.cudagraphs": case.device == "cuda"}
    net, (x, labels) = twin(case), case.inputs()
    net.load_state_dict(safetensors.torch.load_file(case.file(folder, ".safetensors")))
    net = net.to(case.device, memory_format=torch.channels_last).train(case.trains)
    for module in net.modules():
        if isinstance(module, torch.nn.ReLU | torch.nn.ReLU6):
            module.inplace = True
    # The conversion to channels last is not counted, and pooling alone is quicker without it.
    x, labels = torch.from_numpy(x).to(case.device), torch.from_numpy(labels).to(case.device)
    x = x.contiguous(memory_format=torch.channels_last) if list(net.parameters()) else x
    if not case.trains:
        kind = getattr(torch, case.precision)
        net = net.to(kind)  # quicker than autocast
        run = torch.compile(net, options={"freezing": True} | graphs) if compiled else net
        return torch.no_grad()(lambda: run(x.to(kind)).float().cpu().numpy())

    @torch.autocast(case.device, torch.bfloat16, enabled=case.precision == "bfloat16")
    def forward():
        return torch.nn.functional.cross_entropy(net(x), labels)

    optimizer = torch.optim.SGD(net.parameters(), **SGD, fused=True)
    forward = torch.compile(forward, options=graphs) if compiled else forward

    def step():
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def onnx_runtime(case, folder, threads, avx2):
    import onnxruntime

    options, x = onnxruntime.SessionOptions(), case.inputs()[0]
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", case.batch)
    session = onnxruntime.InferenceSession(
        onnx_file(case, folder), options, ["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})[0]


def openvino(case, folder, threads, avx2):
    import openvino

    core, x = openvino.Core(), case.inputs()[0]
    model = core.read_model(onnx_file(case, folder))
    model.reshape(list(x.shape))
    hint = "f32" if case.precision == "float32" else "bf16"  # in int8, for the layers in between
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(
        model, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"}
    ).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def ncnn(case, folder, threads, avx2):
    import ncnn

    net, x = ncnn.Net(), case.inputs()[0]
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    for name in dir(net.opt):
        if "fp16" in name or "bf16" in name:
            setattr(net.opt, name, False)
    net.load_param(str(case.file(folder, ".ncnn.param")))
    net.load_model(str(case.file(folder, ".ncnn.bin")))

    def one(image):  # ncnn has no batches
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image))
            return np.array(extractor.extract("out0")[1])

    return lambda: np.stack([one(image) for image in x])


ENGINES = {
    "tatamu": tatamu,
    "tatamu, from ONNX": partial(tatamu, from_onnx=True),
    "PyTorch": pytorch,
    "torch.compile": partial(pytorch, compiled=True),
    "ONNX Runtime": onnx_runtime,
    "OpenVINO": openvino,
    "ncnn": ncnn,
}
