"""The gate, a small network that weighs the components cell by cell, and its training by Adam.

p(term j | row i)  is proportional to  sum_k component_ijk exp(gate_k(features_ij))
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.utils import gen_batches

from jaxtn.bursty.features import GateFeatures, encode_cells, encode_rows, encode_terms, predict_components
from jaxtn.katz.arrays import Array, get_namespace
from jaxtn.storage import storable

_HIDDEN_UNITS = 32  # The width of both hidden layers.
_INITIAL_WEIGHTS = (0.5, 0.02, 0.4, 0.02, 0.1, 0.1, 0.05)  # The components' weights before training.
_MAX_LOG_WEIGHT = 12.0  # The bound on the gate's output, so that no probability underflows.
_TILE_CELLS = 10_000  # A layer's activations for this many cells fit in a core's cache.
_CELLS, _TERMS, _ROWS = range(3)  # The groups of inputs.
_BATCH_SIZE = 32  # The rows per step.
_EPOCHS = 8  # The target number of passes over the rows.
_STEPS_PER_ROUND = 25  # The steps between evaluations of the validation loss.
_ROUND_BOUNDS = (8, 40)  # The minimum and maximum number of rounds.
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.1  # Of AdamW. The rate follows a cosine schedule.
_SCALING_ROWS = 2048  # The inputs are standardized on a sample of about this many rows.


@storable("Gate")
class Gate(NamedTuple):
    """`scales` has the training minimum, maximum, mean and standard deviation of each group of inputs."""

    scales: tuple[Any, ...]
    layers: dict[str, Any]

    def embed_terms(self, terms: Array) -> Array:
        """Return the first layer's part from `GateFeatures.terms`, which is the same for every row."""
        return self._embed_group(_TERMS, encode_terms(terms))

    def embed_rows(self, rows: Array) -> Array:
        """Return the first layer's part from `GateFeatures.rows`, plus its bias."""
        return self._embed_group(_ROWS, encode_rows(rows)) + self.layers["first_bias"][:, None, None]

    def mix_components(self, features: GateFeatures, term_inputs: Array, row_inputs: Array) -> Array:
        """Return the cells' probabilities, up to a factor for each row."""
        xp, hidden = get_namespace(features), self._embed_group(_CELLS, encode_cells(features))
        zeros = xp.zeros_like(features.observed)  # NumPy's maximum is several times slower with a scalar.
        hidden += term_inputs
        hidden += row_inputs
        for layer in ("second", "last"):
            hidden = _apply_matrix(self.layers[layer], xp.maximum(hidden, zeros))
            hidden += self.layers[f"{layer}_bias"][:, None, None]
        weights = xp.exp(xp.clip(hidden, -_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT))
        parts = zip(_INITIAL_WEIGHTS, weights, predict_components(features), strict=True)
        return sum(initial * weight * component for initial, weight, component in parts)

    def mix_tiles(self, features: GateFeatures, term_inputs: np.ndarray) -> np.ndarray:
        """Compute `mix_components` tile by tile, for NumPy features over all the terms."""
        result, row_inputs = np.empty_like(features.observed), self.embed_rows(features.rows)
        row_count, term_count = result.shape
        for cells in gen_batches(term_count, math.ceil(term_count / math.ceil(term_count / _TILE_CELLS))):
            for rows in gen_batches(row_count, max(1, _TILE_CELLS // term_count)):
                tile = features.slice_tile(rows, cells)
                result[rows, cells] = self.mix_components(tile, term_inputs[..., cells], row_inputs[:, rows])
        return result

    def _embed_group(self, group: int, inputs: Array) -> Array:
        low, high, mean, std = self.scales[group][..., None, None]
        centered = get_namespace(inputs).clip(inputs, low, high) - mean
        return _apply_matrix(self.layers["first"][group] / std[:, 0], centered)


def _apply_matrix(matrix: Array, values: Array) -> Array:
    """Apply an inputs x outputs matrix along the first axis."""
    return (matrix.T @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def initialize_gate(features: GateFeatures) -> Gate:
    """Return the gate that gives each component a constant weight, standardized on NumPy `features`."""
    rng = np.random.default_rng(0)
    inputs = encode_cells(features), encode_terms(features.terms), encode_rows(features.rows)
    groups = [group.reshape(len(group), -1) for group in inputs]
    scales = [[g.min(1), g.max(1), g.mean(1, float), g.std(1, float) + 0.01] for g in groups]

    def draw_matrix(row_count: int, fan_in: int) -> np.ndarray:
        return rng.normal(0, fan_in**-0.5, (row_count, _HIDDEN_UNITS)).astype(np.float32)

    layers = {
        "first": [draw_matrix(len(group), sum(map(len, groups))) for group in groups],
        "first_bias": np.zeros(_HIDDEN_UNITS, np.float32),
        "second": draw_matrix(_HIDDEN_UNITS, _HIDDEN_UNITS),
        "second_bias": np.zeros(_HIDDEN_UNITS, np.float32),
        "last": np.zeros((_HIDDEN_UNITS, len(_INITIAL_WEIGHTS)), np.float32),
        "last_bias": np.zeros(len(_INITIAL_WEIGHTS), np.float32),
    }
    return Gate(tuple(np.stack(scale, dtype=np.float32) for scale in scales), layers)


class Examples(NamedTuple):
    """Sampled cells of held-out rows. Weighted sums over a row's cells estimate sums over all terms."""

    features: GateFeatures
    heldout: Array  # rows x cells: held-out counts, weighted.
    weights: Array  # rows x cells: 1 / the probability that the cell was sampled.


def fit_gate(examples: Examples, validation_mask: np.ndarray) -> Gate:
    """Train on the rows outside `validation_mask`, and return the round with the lowest validation loss."""
    rng, row_count = np.random.default_rng(0), len(validation_mask)
    stride = 1 + row_count // _SCALING_ROWS
    gate = best_gate = initialize_gate(jax.tree.map(lambda array: array[..., ::stride, :], examples.features))
    heldout = examples.heldout * (row_count / examples.heldout.sum())
    examples = jax.device_put(examples._replace(heldout=heldout))
    validation_rows, training_rows = np.flatnonzero(validation_mask), np.flatnonzero(~validation_mask)
    validation = np.resize(validation_rows, (math.ceil(len(validation_rows) / _BATCH_SIZE), _BATCH_SIZE))
    rounds = int(np.clip(_EPOCHS * row_count // (_STEPS_PER_ROUND * _BATCH_SIZE), *_ROUND_BOUNDS))
    state, best_loss = jax.jit(_build_optimizer(_LEARNING_RATE).init)(gate.layers), np.inf
    for rate in _LEARNING_RATE * np.cos(np.pi / 2 * np.arange(rounds, dtype=np.float32) / rounds) ** 2:
        batches = rng.choice(training_rows, (_STEPS_PER_ROUND, _BATCH_SIZE))
        gate, state, loss = _train_round(gate, state, rate, examples, batches, validation)
        if loss < best_loss:
            best_gate, best_loss = gate, loss
    return jax.device_get(best_gate)


def _build_optimizer(rate: Any) -> optax.GradientTransformation:
    mask = partial(jax.tree.map, lambda array: array.ndim > 1)  # Biases are not decayed.
    adamw = optax.adamw(rate, weight_decay=_WEIGHT_DECAY, mask=mask)
    return optax.chain(optax.clip_by_global_norm(1.0), adamw)


def _compute_loss(layers: Any, gate: Gate, examples: Examples, rows: Array) -> Array:
    features, heldout, weights = jax.tree.map(lambda array: array[..., rows, :], examples)
    gate = gate._replace(layers=layers)
    mixed = gate.mix_components(features, gate.embed_terms(features.terms), gate.embed_rows(features.rows))
    return -jnp.sum(heldout * jnp.log(mixed / jnp.sum(weights * mixed, axis=1, keepdims=True))) / len(rows)


@jax.jit
def _train_round(
    gate: Gate, state: Any, rate: Any, examples: Examples, batches: Array, validation_batches: Array
) -> tuple[Gate, Any, Array]:
    def take_step(carry: Any, rows: Array) -> tuple[Any, None]:
        layers, state = carry
        gradient = jax.grad(_compute_loss)(layers, gate, examples, rows)
        updates, state = _build_optimizer(rate).update(gradient, state, layers)
        return (optax.apply_updates(layers, updates), state), None

    (layers, state), _ = jax.lax.scan(take_step, (gate.layers, state), batches)
    loss = jax.lax.map(partial(_compute_loss, layers, gate, examples), validation_batches).mean()
    return gate._replace(layers=layers), state, loss
