"""The processes that `mpiexec` has started together. Each is a *rank*, and runs the same code."""

import functools

from tatamu.cluster.launch import launched_size
from tatamu.cluster.ranks import ALONE, Cluster
from tatamu.errors import ClusterError

__all__ = ["ALONE", "Cluster", "has_joined", "rank", "world"]


@functools.cache
def world() -> Cluster:
    """All of the ranks. The first call waits for the others."""
    if (size := launched_size()) == 1:
        return ALONE
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)  # until it is known to suit the launcher
        from tatamu.cluster.mpi import MpiCluster
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter if it finds no MPI
        raise ClusterError(
            f"This is one of {size} processes, which need MPI to work together"
            f" ({str(error).splitlines()[0]}). In tatamu's folder: pip install '.[mpi]' mpich,"
            " or without mpich on a cluster that has its own MPI."
        ) from None
    return MpiCluster(size)


def has_joined() -> bool:
    return world.cache_info().currsize > 0


def rank() -> int:
    """This process's number under `mpiexec`, from 0. Without `mpiexec` it is 0."""
    return world().rank
