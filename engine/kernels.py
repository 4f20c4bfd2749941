"""Triton kernels for the stacked MLP: one launch forward, one back to the input, and one for all weight gradients.

A program of the first two owns a block of rows of one network, and takes it through every layer. Between hidden layers
the block goes through memory, where the backward pass needs it anyway, so that the next product can read it in slices:
a whole 256 x 256 weight would not fit in shared memory. The narrow last product is taken straight from registers.

The population and ensemble axes are joined into one. `hidden`, `raw` and `deltas` are (layer, network, row, unit), and
hold each layer's value after and before its activation, and the gradient of its product. An argument that is None is
not wanted. `DOT` is how products are taken: bfloat16, or one of `tl.dot`'s precisions.
"""

import triton
import triton.language as tl
from triton.language import tensor as T
from triton.language.extra import cuda


@triton.jit
def take_turn(OVERLAP: tl.constexpr) -> None:
    """From Hopper on, a kernel can be launched while the one before it runs. This waits for that one's results."""
    if OVERLAP:
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()


@triton.jit
def _load(matrix: T, rows: T, columns: T, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, STRIDE: tl.constexpr) -> T:
    inside = (rows[:, None] < HEIGHT) & (columns[None, :] < WIDTH)
    return tl.load(matrix + rows[:, None] * STRIDE + columns[None, :], inside, 0.0)


@triton.jit
def _store(matrix: T, rows: T, columns: T, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, values: T) -> None:
    inside = (rows[:, None] < HEIGHT) & (columns[None, :] < WIDTH)
    tl.store(matrix + rows[:, None] * WIDTH + columns[None, :], values, inside)


@triton.jit
def _start_of(x: T, network: T, COPIES: tl.constexpr, STRIDES: tl.constexpr) -> T:
    return x + network // COPIES * STRIDES[0] + network % COPIES * STRIDES[1]


@triton.jit
def _dot(left: T, right: T, total: T, DOT: tl.constexpr) -> T:
    if DOT == "bfloat16":
        total = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), total)
    else:
        total = tl.dot(left, right, total, input_precision=DOT)
    return total


@triton.jit
def _product(
    x: T, weight: T, rows: T, columns: T, BATCH: tl.constexpr, INNER: tl.constexpr, OUTER: tl.constexpr,
    STRIDE: tl.constexpr, TRANSPOSED: tl.constexpr, DOT: tl.constexpr, SLICE: tl.constexpr,
) -> T:  # fmt: skip
    """x @ weight, or x @ weight.T, for a block of rows."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    for start in range(0, INNER, SLICE):
        inner = start + tl.arange(0, SLICE)
        left = _load(x, rows, inner, BATCH, INNER, STRIDE)
        if TRANSPOSED:
            right = tl.trans(_load(weight, columns, inner, OUTER, INNER, INNER))
        else:
            right = _load(weight, inner, columns, INNER, OUTER, OUTER)
        total = _dot(left, right, total, DOT)
    return total


@triton.jit(do_not_specialize_on_alignment=["x"])
def forward(
    x: T, weights: tl.tuple, biases: tl.tuple, hidden: T, raw: T, gains: T, out: T, STRIDES: tl.constexpr,
    COPIES: tl.constexpr, BATCH: tl.constexpr, IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr,
    LAST: tl.constexpr, ACTIVATION: tl.constexpr, NORMALISE: tl.constexpr, KEEP: tl.constexpr, DOT: tl.constexpr,
    LAST_DOT: tl.constexpr, ROWS: tl.constexpr, SLICE: tl.constexpr, IN_TILE: tl.constexpr, WIDTH_TILE: tl.constexpr,
    OUT_TILE: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is block of rows, network. `LAST` is the number of the output layer. `KEEP`: a backward pass follows."""
    take_turn(OVERLAP)
    network, networks = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    rows, units = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH_TILE)
    for layer in tl.static_range(LAST):
        first_row = (layer * networks + network) * BATCH
        bias = tl.load(biases[layer] + network * WIDTH + units, units < WIDTH, 0.0)
        if layer == 0:
            below, weight = _start_of(x, network, COPIES, STRIDES), weights[0] + network * IN * WIDTH
            z = _product(below, weight, rows, units, BATCH, IN, WIDTH, STRIDES[2], False, DOT, IN_TILE)
        else:
            tl.debug_barrier()
            below, weight = hidden + (first_row - networks * BATCH) * WIDTH, weights[layer] + network * WIDTH * WIDTH
            z = _product(below, weight, rows, units, BATCH, WIDTH, WIDTH, WIDTH, False, DOT, SLICE)
        z += bias[None, :]
        if NORMALISE:
            z = tl.where(units[None, :] < WIDTH, z - tl.sum(z, 1)[:, None] / WIDTH, 0.0)
            gain = tl.rsqrt(tl.sum(z * z, 1) / WIDTH + 1e-5)
            z *= gain[:, None]
            if gains is not None:
                tl.store(gains + first_row + rows, gain, rows < BATCH)
        if raw is not None:
            _store(raw + first_row * WIDTH, rows, units, BATCH, WIDTH, z)
        if ACTIVATION == "relu":
            z = tl.maximum(z, 0.0, propagate_nan=tl.PropagateNan.ALL)
        else:
            z *= tl.sigmoid(z)
        if KEEP or layer < LAST - 1:
            _store(hidden + first_row * WIDTH, rows, units, BATCH, WIDTH, z)

    weight, out = weights[LAST] + network * WIDTH * OUT, out + network * BATCH * OUT
    if OUT == 1:
        value = tl.sum(z * tl.load(weight + units, units < WIDTH, 0.0)[None, :], 1)
        tl.store(out + rows, value + tl.load(biases[LAST] + network), rows < BATCH)
    else:
        for start in tl.range(0, OUT, OUT_TILE, num_stages=1):
            outputs = start + tl.arange(0, OUT_TILE)
            offset = tl.load(biases[LAST] + network * OUT + outputs, outputs < OUT, 0.0)
            y = _dot(z, _load(weight, units, outputs, WIDTH, OUT, OUT), None, LAST_DOT)
            _store(out, rows, outputs, BATCH, OUT, y + offset[None, :])


@triton.jit
def backward(
    d_out: T, weights: tl.tuple, raw: T, gains: T, deltas: T, d_x: T,
    BATCH: tl.constexpr, IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr, LAST: tl.constexpr,
    ACTIVATION: tl.constexpr, DOT: tl.constexpr, ROWS: tl.constexpr, SLICE: tl.constexpr, IN_TILE: tl.constexpr,
    WIDTH_TILE: tl.constexpr, OUT_TILE: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    take_turn(OVERLAP)
    network, networks = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    rows, units = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH_TILE)
    for layer in tl.static_range(LAST, 0, -1):
        first_row = ((layer - 1) * networks + network) * BATCH
        if layer == LAST:
            above, weight = d_out + network * BATCH * OUT, weights[LAST] + network * WIDTH * OUT
            if OUT == 1:
                d_value = tl.load(above + rows, rows < BATCH, 0.0)
                d = d_value[:, None] * tl.load(weight + units, units < WIDTH, 0.0)[None, :]
            else:
                d = _product(above, weight, rows, units, BATCH, OUT, WIDTH, OUT, True, DOT, OUT_TILE)
        else:
            tl.debug_barrier()
            above, weight = deltas + (first_row + networks * BATCH) * WIDTH, weights[layer] + network * WIDTH * WIDTH
            d = _product(above, weight, rows, units, BATCH, WIDTH, WIDTH, WIDTH, True, DOT, SLICE)
        z = _load(raw + first_row * WIDTH, rows, units, BATCH, WIDTH, WIDTH).to(tl.float32)
        if ACTIVATION == "relu":
            d = tl.where(z > 0, d, 0.0)
        else:
            gate = tl.sigmoid(z)
            d *= gate * (1 + z * (1 - gate))
        if gains is not None:
            gain = tl.load(gains + first_row + rows, rows < BATCH, 0.0)
            d = gain[:, None] * (d - (tl.sum(d, 1)[:, None] + z * tl.sum(d * z, 1)[:, None]) / WIDTH)
        _store(deltas + first_row * WIDTH, rows, units, BATCH, WIDTH, d)

    if d_x is not None:
        for start in tl.range(0, IN, IN_TILE, num_stages=1):
            inputs = start + tl.arange(0, IN_TILE)
            first = _load(weights[0] + network * IN * WIDTH, inputs, units, IN, WIDTH, WIDTH)
            _store(d_x + network * BATCH * IN, rows, inputs, BATCH, IN, _dot(d, tl.trans(first), None, DOT))


@triton.jit
def _layer_gradient(
    tile: T, below: T, above: T, d_weight: T, d_bias: T, BATCH: tl.constexpr, INNER: tl.constexpr, OUTER: tl.constexpr,
    STRIDE: tl.constexpr, DOT: tl.constexpr, SLICE: tl.constexpr, DOWN: tl.constexpr, ACROSS: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of below.T @ above. An extra row of tiles sums the bias's gradient."""
    network, in_a_row = tl.program_id(1).to(tl.int64), (OUTER + ACROSS - 1) // ACROSS
    first, outer = tile // in_a_row * DOWN, tile % in_a_row * ACROSS + tl.arange(0, ACROSS)
    if first < INNER:
        inner, total = first + tl.arange(0, DOWN), tl.zeros((DOWN, ACROSS), tl.float32)
        for start in range(0, BATCH, SLICE):
            rows = start + tl.arange(0, SLICE)
            left = tl.trans(_load(below, rows, inner, BATCH, INNER, STRIDE))
            total = _dot(left, _load(above, rows, outer, BATCH, OUTER, OUTER), total, DOT)
        _store(d_weight + network * INNER * OUTER, inner, outer, INNER, OUTER, total)
    else:
        sums = tl.zeros((SLICE, ACROSS), tl.float32)
        for start in tl.range(0, BATCH, SLICE, loop_unroll_factor=2):
            sums += _load(above, start + tl.arange(0, SLICE), outer, BATCH, OUTER, OUTER)
        tl.store(d_bias + network * OUTER + outer, tl.sum(sums, 0), outer < OUTER)


@triton.jit(do_not_specialize_on_alignment=["x"])
def weight_gradients(
    x: T, hidden: T, deltas: T, d_out: T, d_weights: tl.tuple, d_biases: tl.tuple, STRIDES: tl.constexpr,
    COPIES: tl.constexpr, BATCH: tl.constexpr, IN: tl.constexpr, WIDTH: tl.constexpr, OUT: tl.constexpr,
    LAST: tl.constexpr, DOT: tl.constexpr, SLICE: tl.constexpr, TILE: tl.constexpr, IN_TILE: tl.constexpr,
    OUT_TILE: tl.constexpr, STARTS: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is tile, network. `STARTS` has the number of each layer's first tile."""
    take_turn(OVERLAP)
    network, networks = tl.program_id(1).to(tl.int64), tl.num_programs(1)
    for layer in tl.static_range(LAST + 1):
        tile = tl.program_id(0) - STARTS[layer]
        if (tile >= 0) & (tl.program_id(0) < STARTS[layer + 1]):
            below = hidden + ((layer - 1) * networks + network) * BATCH * WIDTH
            above = deltas + (layer * networks + network) * BATCH * WIDTH
            d_w, d_b = d_weights[layer], d_biases[layer]
            if layer == 0:
                inputs = _start_of(x, network, COPIES, STRIDES)
                _layer_gradient(tile, inputs, above, d_w, d_b, BATCH, IN, WIDTH, STRIDES[2], DOT, SLICE, IN_TILE, TILE)
            elif layer == LAST:
                d_y = d_out + network * BATCH * OUT
                _layer_gradient(tile, below, d_y, d_w, d_b, BATCH, WIDTH, OUT, WIDTH, DOT, SLICE, TILE, OUT_TILE)
            else:
                _layer_gradient(tile, below, above, d_w, d_b, BATCH, WIDTH, WIDTH, WIDTH, DOT, SLICE, TILE, TILE)
