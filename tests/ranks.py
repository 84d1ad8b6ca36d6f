"""What each rank of test_cluster.py runs: `ranks.py NAME FOLDER`. Results go to the folder."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import tatamu
from tatamu import nn, optim
from tatamu.backends import Engine
from tatamu.data.preprocessing import Preprocessing
from tatamu.nn import sharing
from tatamu.training.loop import Trainer

RANK = tatamu.rank()
QUIET = {"progress": False, "epochs": 2}


def keep(name, **arrays):
    np.savez(FOLDER / f"{name}-{RANK}.npz", **arrays)


def network(seed, *middle):
    """Wide enough for Winograd and blocked gradients, and with sides that fill no vector."""
    return nn.Sequential(
        *(nn.Conv2d(3, 19, 3, seed=seed), nn.Tanh(), nn.Conv2d(19, 35, 3, seed=seed + 1)),
        *(*middle, nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(35, 3, seed=seed + 2),
    )


def arrays(count):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (count, 3, 12, 12), np.uint8), np.arange(count) % 3


def everything():
    """One launch does much, since starting the ranks is what takes time."""
    sharing.BUCKET = 500  # several buckets
    device = sys.argv[3:][RANK] if sys.argv[3:] else "cpu"
    # Only rank 0 has the right first weights.
    for name, batch_size in ("uneven", 11), ("idle", 3):
        net = network(10 * RANK, nn.Dropout(0.3))
        trained = tatamu.fit(arrays(41), net, batch_size=batch_size, device=device, **QUIET)
        keep(name, loss=[e.train_loss for e in trained.history], **net.state_dict())

    opened, usual = [], Preprocessing.pixels_of_file
    Preprocessing.pixels_of_file = lambda self, path: opened.append(path) or usual(self, path)
    photos, net = FOLDER.parent / "photos", network(0)
    net.trained_on = Preprocessing(
        (3, 12, 12), (0.5,) * 3, (0.25,) * 3
    )  # so the head is solved for
    options = {"size": 12, "mirror": True, "lr": 0.01, "batch_size": 7, "device": device}
    trained = tatamu.fit(photos, net, out=FOLDER / f"run-{RANK}", **options, **QUIET)
    keep("photos", temperature=trained.temperature, **net.state_dict())
    facts = {"opened": [*map(str, opened)], "threads": Engine().cores, "errors": []}
    facts["confusion"] = trained.evaluate(photos, together=True).confusion.tolist()
    results = trained.predict_each(photos, 2, facts["errors"].append, together=True)
    facts["predictions"] = [(result.path, result.probability) for result in results]
    facts["of arrays"] = [x.probability for x in trained.predict(arrays(2)[0], together=True)]

    net, (x, labels) = network(0, nn.BatchNorm2d(35)), arrays(9)
    step = tatamu.compile_step(net, optim.SGD(lr=0.1), device=device, together=True)
    own = tatamu.cluster.world().part(len(x))
    keep("batch_norm", loss=step(x[own] / 255, labels[own]), **net.state_dict())

    try:
        tatamu.fit(arrays(41 + RANK), network(0), epochs=1, progress=False)
    except tatamu.ClusterError as error:
        facts["refusal"] = error
    (FOLDER / f"facts-{RANK}.json").write_text(json.dumps(facts, default=str))


def run():
    """The last rank meets the fate that is named, if any, in the second epoch."""
    fate, whole = sys.argv[3], Trainer._train

    def train(self, number, reporter):
        if number == 2 and self.cluster.size - 1 == RANK:
            if fate == "error":
                raise MemoryError("no room for this")
            if fate == "exit":
                sys.exit(0)
            if fate == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
        return whole(self, number, reporter)

    Trainer._train = train
    net = network(0, nn.Dropout(0.3))
    tatamu.fit(arrays(41), net, batch_size=11, out=FOLDER / "run", resume=True, **QUIET)
    keep("resumed", **net.state_dict())


if __name__ == "__main__":
    FOLDER = Path(sys.argv[2])
    globals()[sys.argv[1]]()
