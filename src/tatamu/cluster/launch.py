"""What a launcher tells its processes. Reading it needs no MPI."""

import os

# The names for a process's rank and for their number.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, MS-MPI and srun --mpi=pmi2
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),  # srun --mpi=pmix
)


def launched_size() -> int:
    if os.environ.get("TATAMU_MPI") != "0":
        for rank, size in LAUNCHERS:
            if rank in os.environ and size in os.environ:
                return int(os.environ[size])
    return 1
