#!/usr/bin/env python3
"""JAX baselines for the dense and convolutional workloads (see docs/performance.md).

The whole step (forward, backward, update) is one jitted call on batches already in memory.
Prints one JSON line with the steady-state rate; compile time is not counted.
"""

import argparse
import itertools
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from recipe import MOMENTUM, RATE, Recipe
from serve import measure

LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "square_error_cost": optax.squared_error,
    "sigmoid_cross_entropy_with_logits": optax.sigmoid_binary_cross_entropy,
}
USUAL = Recipe()

rng = np.random.default_rng(0)


def weight(*shape):
    return jnp.asarray(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])), jnp.float32)


def dense(sizes):
    return [(weight(a, b), jnp.zeros(b)) for a, b in itertools.pairwise(sizes)]


def run_dense(layers, x, act=jax.nn.relu):
    for w, b in layers[:-1]:
        x = act(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


def mlp(sizes, batch, recipe=USUAL):
    """A batch norm is spared its running statistics."""
    act = partial(jax.nn.gelu, approximate=False) if recipe.act == "gelu" else None
    act = act or getattr(jax.nn, recipe.act)

    def run(p, x, step):
        for i, (w, b) in enumerate(p["layers"][:-1]):
            x = x @ w + b
            if recipe.norm:
                scale, shift = p["norms"][i]
                x = jax.nn.standardize(x, 0 if recipe.norm == "batch_norm" else 1) * scale + shift
            x = act(x)
            if recipe.dropout:
                key = jax.random.fold_in(jax.random.key(i), step)
                x *= jax.random.bernoulli(key, 1 - recipe.dropout, x.shape)
        return run_dense(p["layers"][-1:], x)

    norms = [(jnp.ones(size), jnp.zeros(size)) for size in sizes[1:-1] if recipe.norm]
    params = {"layers": dense(sizes), "norms": norms}
    return params, run, lambda: rng.random((batch, sizes[0]), np.float32), batch, sizes[-1]


def ngram(sizes=(2073, 4, 32, 256), batch=100):
    words, context, width, hidden = sizes

    def run(p, ids, _):
        return run_dense(p["head"], p["table"][ids].reshape(batch, -1), jax.nn.sigmoid)

    params = {"table": weight(words, width), "head": dense([context * width, hidden, words])}
    return params, run, lambda: rng.integers(words, size=(batch, context)), batch, words


def lenet():
    def conv_pool(x, w, b):
        x = jax.lax.conv_general_dilated(
            x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        n, h, _, c = x.shape
        return jax.nn.relu(x + b).reshape(n, h // 2, 2, h // 2, 2, c).max((2, 4))

    def run(p, x, _):
        x = conv_pool(x, *p["first"])
        x = (x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * p["scale"] + p[
            "shift"
        ]
        return run_dense(p["head"], conv_pool(x, *p["second"]).reshape(64, -1))

    params = {
        "first": (weight(5, 5, 1, 20), jnp.zeros(20)),
        "scale": jnp.ones(20),
        "shift": jnp.zeros(20),
        "second": (weight(5, 5, 20, 50), jnp.zeros(50)),
        "head": dense([800, 10]),
    }
    return params, run, lambda: rng.random((64, 28, 28, 1), np.float32), 64, 10


WORKLOADS = {
    "tabular": lambda: mlp([32, 64, 64, 10], 32),
    "mlp": lambda: mlp([784, 200, 200, 10], 64),
    "wide": lambda: mlp([1024, 1024, 1024, 1024, 10], 256),
    "lenet": lenet,
    "ngram": ngram,
}


def optimizer_of(recipe):
    name = recipe.optimizer
    optimizer = optax.sgd(RATE, MOMENTUM) if name == "momentum" else getattr(optax, name)(RATE)
    clip = [optax.clip_by_global_norm(recipe.clip)] if recipe.clip else []
    return optax.chain(*clip, optimizer)


def prepare(words):
    """Returns the batch size, and a function that runs some steps and waits for them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--sizes", type=int, nargs="+", help="other layer sizes, for mlp or ngram")
    parser.add_argument("--batch", type=int, help="with --sizes")
    parser.add_argument("--recipe", type=Recipe.parse, default=USUAL, help="as JSON")
    parser.add_argument("--synchronous", action="store_true", help="run on the calling thread")
    args = parser.parse_args(words)
    jax.config.update("jax_cpu_enable_async_dispatch", not args.synchronous)

    recipe = args.recipe
    sized = ngram if args.workload == "ngram" else partial(mlp, recipe=recipe)
    params, run, make, batch, classes = (
        sized(args.sizes, args.batch) if args.sizes else WORKLOADS[args.workload]()
    )

    def labels():
        if recipe.loss == "cross_entropy":
            return rng.integers(classes, size=batch)
        return rng.random((batch, classes), np.float32)

    batches = [(jnp.asarray(make()), jnp.asarray(labels())) for _ in range(16)]
    optimizer = optimizer_of(recipe)
    # Only dropout needs the steps counted.
    state = params, optimizer.init(params), jnp.int32(0) if recipe.dropout else None

    def train(state, x, y):
        params, moments, step = state
        grads = jax.grad(lambda p: LOSSES[recipe.loss](run(p, x, step), y).mean())(params)
        updates, moments = optimizer.update(grads, moments, params)
        return optax.apply_updates(params, updates), moments, None if step is None else step + 1

    train = jax.jit(train, donate_argnums=0)
    turns = itertools.cycle(batches)

    def run_steps(count):
        nonlocal state
        for x, y in itertools.islice(turns, count):
            state = train(state, x, y)
        jax.block_until_ready(state)

    return batch, run_steps


if __name__ == "__main__":
    print(measure(prepare, sys.argv[1:]))
