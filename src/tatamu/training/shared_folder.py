"""A run's folder under MPI. Only rank 0 touches it, so the others need not even see it."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from tatamu.cluster import Cluster
from tatamu.training.checkpoint import Checkpoint, load_checkpoint
from tatamu.training.run_folder import CHECKPOINT, RunFolder


class SharedFolder(RunFolder):
    def __init__(self, path: Path, resume: bool, cluster: Cluster) -> None:
        super().__init__(path, resume)
        self._cluster, self._is_own = cluster, cluster.rank == 0

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._cluster.first_then_others():
                if self._is_own:
                    stack.enter_context(super().claimed())
            self._pass_on()
            yield

    def _pass_on(self) -> None:
        self.settings = self._cluster.gather_json(self.settings)[0]
        stored = np.fromfile(self.path / CHECKPOINT, np.uint8) if self.checkpoint else None
        if len(content := self._cluster.from_first(stored)) and not self._is_own:
            with tempfile.TemporaryDirectory() as folder:  # safetensors needs a file
                content.tofile(Path(folder, CHECKPOINT))
                self.checkpoint = load_checkpoint(Path(folder, CHECKPOINT))

    def write(self, name: str, text: str) -> None:
        if self._is_own:
            super().write(name, text)

    def save_epoch(self, checkpoint: Checkpoint) -> None:
        if self._is_own:
            super().save_epoch(checkpoint)

    def save_results(self, checkpoint: Checkpoint) -> None:
        if self._is_own:
            super().save_results(checkpoint)
