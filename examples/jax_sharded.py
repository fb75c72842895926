"""Trains a small classifier with JAX, each batch split over all its devices: python jax_sharded.py SHARDS

`tarfeed demo SHARDS` makes shards to try it on. JAX_NUM_CPU_DEVICES=4 pretends that a CPU is four devices.
"""

import argparse

import jax
import jax.numpy as jnp
import tarfeed
from jax.sharding import Mesh, NamedSharding, PartitionSpec

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shards")
parser.add_argument("--classes", type=int, default=10)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

image = tarfeed.Image(size=32, crop="random", flip=True, dtype="float32", mean=0.5, std=0.25)
loader = tarfeed.Loader(
    args.shards,
    {"image": image, "label": tarfeed.Int("cls")},
    batch_size=4 * jax.local_device_count(),
    shuffle=True,
    pad_last=True,  # every batch has the same shape, so the step is compiled once
    device=NamedSharding(Mesh(jax.devices(), "batch"), PartitionSpec("batch")),
)

Weights = dict[str, jax.Array]


def mean_loss(weights: Weights, images: jax.Array, labels: jax.Array, valid: jax.Array) -> jax.Array:
    features = jax.nn.relu(jax.lax.conv(images, weights["filters"], (2, 2), "VALID")).mean((2, 3))
    log_odds = jax.nn.log_softmax(features @ weights["head"])
    return -jnp.mean(jnp.take_along_axis(log_odds, labels[:, None], 1)[:, 0], where=valid)


@jax.jit
def train_step(weights: Weights, *batch: jax.Array) -> tuple[Weights, jax.Array]:
    loss, gradients = jax.value_and_grad(mean_loss)(weights, *batch)
    return jax.tree.map(lambda weight, gradient: weight - 0.1 * gradient, weights, gradients), loss


weights = {
    "filters": 0.1 * jax.random.normal(jax.random.key(0), (32, 3, 5, 5)),
    "head": jnp.zeros((32, args.classes)),
}
for epoch in range(args.epochs):
    losses = []
    for batch in loader:
        weights, loss = train_step(weights, batch["image"], batch["label"], batch["__valid__"])
        losses.append(float(loss))
    print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
