"""Data-parallel linear regression that saves now and then, and on a preemption notice, and resumes exactly."""

import os
import sys
import time

import fsspec
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

STEPS = int(os.environ.get("STEPS", 600))
TRUE_WEIGHTS = np.arange(1, 5, dtype=np.float32)
RUN = f"{os.environ['CHECKPOINTS']}/{os.environ['FLEET_RUN_ID']}"


def restore():
    try:
        with fsspec.open(f"{RUN}/checkpoint.npz") as file, np.load(file) as saved:
            return int(saved["step"]), saved["weights"]
    except FileNotFoundError:
        return 0, np.zeros_like(TRUE_WEIGHTS)


def save(step, weights):
    if jax.process_index() == 0:
        # Under another name first, so that a host which dies meanwhile leaves the last one whole.
        partial = fsspec.open(f"{RUN}/partial.npz", "wb")
        with partial as file:
            np.savez(file, step=step, weights=np.asarray(weights))
        partial.fs.mv(partial.path, f"{RUN}/checkpoint.npz")
    multihost_utils.sync_global_devices("saved")


def batch(step, sharding):
    """Each host makes its own rows, from the step alone, so a resumed run sees the same data."""
    rows = np.random.default_rng([step, jax.process_index()]).normal(size=(32, 4)).astype(np.float32)
    return [jax.make_array_from_process_local_data(sharding, part) for part in (rows, rows @ TRUE_WEIGHTS)]


@jax.jit
def update(weights, inputs, targets):
    # The mean is over every host's rows, so its gradient takes an all-reduce.
    gradient = jax.grad(lambda w: ((inputs @ w - targets) ** 2).mean())(weights)
    return weights - 0.01 * gradient


jax.distributed.initialize()
mesh = Mesh(jax.devices(), "rows")
first_step, weights = restore()
weights = jax.device_put(weights, NamedSharding(mesh, PartitionSpec()))
print(f"process {jax.process_index()} of {jax.process_count()} starts at step {first_step}")

for step in range(first_step, STEPS):
    # A notice arrives as SIGTERM. JAX catches it, and has all hosts agree on a step to stop at.
    if multihost_utils.reached_preemption_sync_point(step):
        save(step, weights)
        print(f"saved at step {step}")
        sys.exit(143)
    # Not every loss comes with a notice.
    if step % 10 == 0:
        save(step, weights)
    weights = update(weights, *batch(step, NamedSharding(mesh, PartitionSpec("rows")))).block_until_ready()
    time.sleep(0.1)  # Stands in for a larger model.
    if step % 10 == 0:
        print(f"step {step}")

print(f"final weights {np.asarray(weights).tolist()}")
