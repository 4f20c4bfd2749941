"""Triton kernels for the stacked MLP: one launch forward, one back to the input, and one for all weight gradients.

A program of the first two owns a block of rows of one network, and takes it through every layer. Between layers the
block goes through memory, where it is needed for the backward pass anyway, so that the next product can read it in
slices: a whole 256 x 256 weight would not fit in shared memory. All tensors are contiguous, with the population and
ensemble axes joined into one. `hidden` and `deltas` are (layer, network, row, unit), and hold each layer's value
before its activation and the gradient of its product.
"""

import triton
import triton.language as tl
from triton.language import tensor as T


@triton.jit
def _tile(matrix: T, rows: T, columns: T, height: T, width: T) -> tuple[T, T]:
    """The addresses of a tile of a row-major matrix, and which of them lie within it."""
    return matrix + rows[:, None] * width + columns[None, :], (rows[:, None] < height) & (columns[None, :] < width)


@triton.jit
def _load(matrix: T, rows: T, columns: T, height: T, width: T) -> T:
    addresses, inside = _tile(matrix, rows, columns, height, width)
    return tl.load(addresses, inside, 0.0)


@triton.jit
def _store(matrix: T, rows: T, columns: T, height: T, width: T, values: T) -> None:
    addresses, inside = _tile(matrix, rows, columns, height, width)
    tl.store(addresses, values, inside)


@triton.jit
def _activate(x: T, ACTIVATION: tl.constexpr) -> T:
    if ACTIVATION == "relu":
        x = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
    if ACTIVATION == "silu":
        x = x * tl.sigmoid(x)
    return x


@triton.jit
def _dot(left: T, right: T, total: T, HALF: tl.constexpr) -> T:
    if HALF:
        left, right = left.to(tl.bfloat16), right.to(tl.bfloat16)
    return tl.dot(left, right, total)


@triton.jit
def _product(
    x: T, weight: T, rows: T, columns: T, BATCH: tl.constexpr, INNER: tl.constexpr, OUTER: tl.constexpr,
    ACTIVATION: tl.constexpr, TRANSPOSED: tl.constexpr, HALF: tl.constexpr, SLICE: tl.constexpr,
) -> T:  # fmt: skip
    """activation(x) @ weight, or @ weight.T, for a block of rows."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, INNER, SLICE):
        inner = start + tl.arange(0, SLICE)
        if TRANSPOSED:
            right = tl.trans(_load(weight, columns, inner, OUTER, INNER))
        else:
            right = _load(weight, inner, columns, INNER, OUTER)
        total = _dot(_activate(_load(x, rows, inner, BATCH, INNER), ACTIVATION), right, total, HALF)
    return total


@triton.jit
def forward(
    x: T, weights: tl.tuple, biases: tl.tuple, hidden: T, gains: T, out: T, BATCH: tl.constexpr, sharing: T,
    IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr, LAST: tl.constexpr, ACTIVATION: tl.constexpr,
    NORMALISE: tl.constexpr, HALF: tl.constexpr, ROWS: tl.constexpr, SLICE: tl.constexpr,
    WIDTH_TILE: tl.constexpr, EDGE_TILE: tl.constexpr,
) -> None:  # fmt: skip
    """`sharing` consecutive networks read the same input. `LAST` is the number of the output layer."""
    network, networks = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    rows, units = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH_TILE)
    below = x + network // sharing * BATCH * IN
    for layer in tl.static_range(LAST):
        if layer == 0:
            weight = weights[layer] + network * IN * WIDTH
            z = _product(below, weight, rows, units, BATCH, IN, WIDTH, "none", False, HALF, SLICE)
        else:
            weight = weights[layer] + network * WIDTH * WIDTH
            z = _product(below, weight, rows, units, BATCH, WIDTH, WIDTH, ACTIVATION, False, HALF, SLICE)
        z += tl.load(biases[layer] + network * WIDTH + units, units < WIDTH, 0.0)[None, :]
        first_row = (layer * networks + network) * BATCH
        if NORMALISE:
            z = tl.where(units[None, :] < WIDTH, z - tl.sum(z, 1)[:, None] / WIDTH, 0.0)
            gain = tl.rsqrt(tl.sum(z * z, 1) / WIDTH + 1e-5)
            tl.store(gains + first_row + rows, gain, rows < BATCH)
            z *= gain[:, None]
        below = hidden + first_row * WIDTH
        _store(below, rows, units, BATCH, WIDTH, z)
        tl.debug_barrier()
    outputs, weight = tl.arange(0, EDGE_TILE), weights[LAST] + network * WIDTH * OUT
    y = _product(below, weight, rows, outputs, BATCH, WIDTH, OUT, ACTIVATION, False, False, SLICE)
    y += tl.load(biases[LAST] + network * OUT + outputs, outputs < OUT, 0.0)[None, :]
    _store(out + network * BATCH * OUT, rows, outputs, BATCH, OUT, y)


@triton.jit
def backward(
    d_out: T, weights: tl.tuple, hidden: T, gains: T, deltas: T, d_x: T, BATCH: tl.constexpr,
    IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr, LAST: tl.constexpr, ACTIVATION: tl.constexpr,
    NORMALISE: tl.constexpr, HALF: tl.constexpr, ROWS: tl.constexpr, SLICE: tl.constexpr,
    WIDTH_TILE: tl.constexpr, EDGE_TILE: tl.constexpr,
) -> None:  # fmt: skip
    network, networks = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    rows, units = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH_TILE)
    above = d_out + network * BATCH * OUT
    for layer in tl.static_range(LAST, 0, -1):
        if layer == LAST:
            weight = weights[layer] + network * WIDTH * OUT
            d = _product(above, weight, rows, units, BATCH, OUT, WIDTH, "none", True, HALF, SLICE)
        else:
            weight = weights[layer] + network * WIDTH * WIDTH
            d = _product(above, weight, rows, units, BATCH, WIDTH, WIDTH, "none", True, HALF, SLICE)
        first_row = ((layer - 1) * networks + network) * BATCH
        z = _load(hidden + first_row * WIDTH, rows, units, BATCH, WIDTH)
        if ACTIVATION == "relu":
            d = tl.where(z > 0, d, 0.0)
        else:
            gate = tl.sigmoid(z)
            d *= gate * (1 + z * (1 - gate))
        if NORMALISE:
            gain = tl.load(gains + first_row + rows, rows < BATCH, 0.0)
            d = gain[:, None] * (d - (tl.sum(d, 1)[:, None] + z * tl.sum(d * z, 1)[:, None]) / WIDTH)
        above = deltas + first_row * WIDTH
        _store(above, rows, units, BATCH, WIDTH, d)
        tl.debug_barrier()
    inputs, weight = tl.arange(0, EDGE_TILE), weights[0] + network * IN * WIDTH
    d_inputs = _product(above, weight, rows, inputs, BATCH, WIDTH, IN, "none", True, HALF, SLICE)
    _store(d_x + network * BATCH * IN, rows, inputs, BATCH, IN, d_inputs)


@triton.jit
def _layer_gradient(
    below: T, above: T, d_weight: T, d_bias: T, BATCH: tl.constexpr, INNER: tl.constexpr, OUTER: tl.constexpr,
    ACTIVATION: tl.constexpr, HALF: tl.constexpr, SLICE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of activation(below).T @ above. The first row of tiles also sums the bias's gradient."""
    network, across = tl.program_id(0).to(tl.int64), (OUTER + TILE - 1) // TILE
    first = tl.program_id(1) // across * TILE
    if first < INNER:
        inner, outer = first + tl.arange(0, TILE), tl.program_id(1) % across * TILE + tl.arange(0, TILE)
        total, column_sums = tl.zeros((TILE, TILE), tl.float32), tl.zeros((TILE,), tl.float32)
        for start in range(0, BATCH, SLICE):
            rows = start + tl.arange(0, SLICE)
            d = _load(above, rows, outer, BATCH, OUTER)
            total = _dot(tl.trans(_activate(_load(below, rows, inner, BATCH, INNER), ACTIVATION)), d, total, HALF)
            column_sums += tl.sum(d, 0)
        _store(d_weight + network * INNER * OUTER, inner, outer, INNER, OUTER, total)
        if first == 0:
            tl.store(d_bias + network * OUTER + outer, column_sums, outer < OUTER)


@triton.jit
def weight_gradients(
    x: T, hidden: T, deltas: T, d_out: T, d_weights: tl.tuple, d_biases: tl.tuple, BATCH: tl.constexpr, sharing: T,
    IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr, LAST: tl.constexpr, ACTIVATION: tl.constexpr,
    HALF: tl.constexpr, SLICE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is network, tile, layer."""
    network, networks = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    for layer in tl.static_range(LAST + 1):
        if tl.program_id(2) == layer:
            below = hidden + ((layer - 1) * networks + network) * BATCH * WIDTH
            above = deltas + (layer * networks + network) * BATCH * WIDTH
            d_weight, d_bias = d_weights[layer], d_biases[layer]
            if layer == 0:
                below = x + network // sharing * BATCH * IN
                _layer_gradient(below, above, d_weight, d_bias, BATCH, IN, WIDTH, "none", HALF, SLICE, TILE)
            elif layer == LAST:
                above = d_out + network * BATCH * OUT
                _layer_gradient(below, above, d_weight, d_bias, BATCH, WIDTH, OUT, ACTIVATION, HALF, SLICE, TILE)
            else:
                _layer_gradient(below, above, d_weight, d_bias, BATCH, WIDTH, WIDTH, ACTIVATION, HALF, SLICE, TILE)
