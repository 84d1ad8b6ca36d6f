"""One rank of a timed training step, with one thread: `rank.py ENGINE BATCH FOLDER`, under mpiexec.

The first prints the median time and the whole batch's first losses.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from cases import Case, twin
from engines import SGD

RANK, SIZE = int(os.environ.get("PMI_RANK", 0)), int(os.environ.get("PMI_SIZE", 1))
STEPS = 10


def tatamu(case, folder, x, labels):
    import safetensors.numpy

    import tatamu

    net = tatamu.create_model(case.network)
    net.load_state_dict(safetensors.numpy.load_file(case.file(folder, ".safetensors")))
    step = tatamu.compile_step(net, tatamu.optim.SGD(**SGD), threads=1, together=True)
    return lambda: step(x, labels)


def ddp(case, folder, x, labels, compiled=False):
    import safetensors.torch
    import torch

    torch.set_num_threads(1)
    meeting = f"file://{folder / f'ddp-{os.getppid()}'}"
    torch.distributed.init_process_group("gloo", meeting, rank=RANK, world_size=SIZE)
    net = twin(case)
    net.load_state_dict(safetensors.torch.load_file(case.file(folder, ".safetensors")))
    net = torch.nn.parallel.DistributedDataParallel(
        net.to(memory_format=torch.channels_last), gradient_as_bucket_view=True, static_graph=True
    )
    x = torch.from_numpy(x).contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), **SGD, fused=True)
    forward = torch.compile(net) if compiled else net

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(x), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        torch.distributed.all_reduce(loss := loss.detach() / SIZE)
        return loss.item()

    return step


ENGINES = {"tatamu": tatamu, "DDP": ddp, "DDP, compiled": lambda *a: ddp(*a, compiled=True)}

if __name__ == "__main__":
    case = Case("resnet18", int(sys.argv[2]), trains=True)
    own = (np.array_split(array, SIZE)[RANK] for array in case.inputs())
    step = ENGINES[sys.argv[1]](case, Path(sys.argv[3]), *own)
    losses, times = [step() for _ in range(3)], []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    if not RANK:
        print(json.dumps({"ms": 1e3 * statistics.median(times), "losses": losses}))
