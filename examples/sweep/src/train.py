"""One point of a sweep: a small network learns a sine wave, and leaves its loss in result.json."""

import argparse
import json
import os
import time

import fsspec
import jax
import jax.numpy as jnp

STEPS = int(os.environ.get("STEPS", 200))
# Each point has a run id of its own, which it keeps on whichever slice it comes back.
files, checkpoint = fsspec.url_to_fs(f"{os.environ['CHECKPOINTS']}/{os.environ['FLEET_RUN_ID']}/state.json")

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, required=True)
args = parser.parse_args()


def loss(weights):
    slopes, offsets, heights = weights
    inputs = jnp.linspace(-3, 3, 256)
    outputs = (jnp.tanh(inputs[:, None] * slopes + offsets) * heights).mean(axis=1)
    return ((outputs - jnp.sin(inputs)) ** 2).mean()


@jax.jit
def update(weights):
    return weights - args.lr * jax.grad(loss)(weights)


def restore():
    if not files.exists(checkpoint):
        return 0, jax.random.normal(jax.random.key(args.seed), (3, 8))
    step, weights = json.loads(files.cat(checkpoint))
    return step, jnp.array(weights)


def save(step, weights):
    # A preemption in the middle of a write must leave the last checkpoint whole.
    with fsspec.open(files.unstrip_protocol(f"{checkpoint}.new"), "w") as file:
        json.dump([step, weights.tolist()], file)
    files.mv(f"{checkpoint}.new", checkpoint)


first_step, weights = restore()
for step in range(first_step + 1, STEPS + 1):
    weights = update(weights)
    time.sleep(0.1)  # Stands in for a larger model.
    if step % 10 == 0:
        save(step, weights)
        print(f"step {step}: loss {loss(weights):.4f}")

with open("result.json", "w") as file:
    json.dump({"loss": round(float(loss(weights)), 4), "first_step": first_step}, file)
