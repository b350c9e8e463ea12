"""The Triton kernel. Each program takes one tile of a parameter, for a run of consecutive samples.

It is launched twice. The first launch sums the run's gradients, for G. The second forms each g_i's
tile on chip, subtracts G's, and stores one number. It has no atomics, so it is deterministic.

A parameter is seen as groups × outputs × width, where width joins kernel positions and input
channels. Geometry comes as tuples for three axes; strides are (sample, three axes, channel).
"""

import triton
import triton.language as tl


@triton.jit
def _unravel(index: tl.tensor, sizes: tl.tuple) -> tl.tuple:
    return index // (sizes[1] * sizes[2]), index // sizes[2] % sizes[1], index % sizes[2]


# A short last batch would be compiled anew if the kernel were specialised on its size.
@triton.jit(do_not_specialize=["samples", "run_length"])
def distance_kernel(
    delta_ptr: tl.tensor,  # (samples, *delta_size, groups · outputs)
    inputs_ptr: tl.tensor,  # (samples, *input_size, groups · channels)
    reference_ptr: tl.tensor,  # (tiles, BLOCK_O, BLOCK_J): G, read if SCORE
    out_ptr: tl.tensor,  # (tiles, samples) if SCORE, or else (runs, tiles, BLOCK_O, BLOCK_J)
    samples: tl.tensor,
    run_length: tl.tensor,
    outputs: tl.tensor,
    channels: tl.tensor,
    delta_size: tl.tuple,
    input_size: tl.tuple,
    kernel: tl.tuple,
    stride: tl.tuple,
    padding: tl.tuple,
    dilation: tl.tuple,
    delta_strides: tl.tuple,
    input_strides: tl.tuple,
    SCORE: tl.constexpr,
    OUTER: tl.constexpr,  # Without outer products, each channel meets itself and BLOCK_O is 1.
    HAS_INPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_O: tl.constexpr,
    BLOCK_J: tl.constexpr,
    BLOCK_L: tl.constexpr,
) -> None:
    tile, run = tl.program_id(0), tl.program_id(1)
    width = channels * kernel[0] * kernel[1] * kernel[2]
    positions = delta_size[0] * delta_size[1] * delta_size[2]
    column_tiles, row_tiles = tl.cdiv(width, BLOCK_J), tl.cdiv(outputs, BLOCK_O)
    group = tile // (column_tiles * row_tiles)
    o = tile // column_tiles % row_tiles * BLOCK_O + tl.arange(0, BLOCK_O)[:, None]  # (BLOCK_O, 1)
    j = tile % column_tiles * BLOCK_J + tl.arange(0, BLOCK_J)[None, :]  # (1, BLOCK_J)
    channel = group * channels + j % channels
    k0, k1, k2 = _unravel(j // channels, kernel)
    cell = tl.arange(0, BLOCK_O)[:, None] * BLOCK_J + tl.arange(0, BLOCK_J)[None, :]
    if SCORE:
        reference = tl.load(reference_ptr + tile.to(tl.int64) * (BLOCK_O * BLOCK_J) + cell)
    total = tl.zeros((BLOCK_O, BLOCK_J), tl.float32)

    for step in range(0, tl.minimum(run_length, samples - run * run_length)):
        sample = (run * run_length + step).to(tl.int64)
        delta_row = delta_ptr + sample * delta_strides[0]
        input_row = inputs_ptr + sample * input_strides[0]
        gradient = tl.zeros((BLOCK_O, BLOCK_J), tl.float32)
        for start in range(0, positions, BLOCK_L):
            position = start + tl.arange(0, BLOCK_L)
            p0, p1, p2 = _unravel(position, delta_size)
            delta_offset = p0 * delta_strides[1] + p1 * delta_strides[2] + p2 * delta_strides[3]
            valid = (position < positions)[:, None] & (j < width)  # (BLOCK_L, BLOCK_J)
            if HAS_INPUTS:
                i0 = p0[:, None] * stride[0] + k0 * dilation[0] - padding[0]
                i1 = p1[:, None] * stride[1] + k1 * dilation[1] - padding[1]
                i2 = p2[:, None] * stride[2] + k2 * dilation[2] - padding[2]
                inside = valid & (i0 >= 0) & (i1 >= 0) & (i2 >= 0)
                inside &= (i0 < input_size[0]) & (i1 < input_size[1]) & (i2 < input_size[2])
                offset = i0 * input_strides[1] + i1 * input_strides[2] + i2 * input_strides[3]
                x = tl.load(input_row + offset + channel * input_strides[4], inside, other=0.0)
            if OUTER:
                delta_channel = delta_row + (group * outputs + o) * delta_strides[4]
                mask = (o < outputs) & (position < positions)[None, :]
                delta = tl.load(delta_channel + delta_offset[None, :], mask, other=0.0)
                # Under autocast the input is still fp32 here; the layer saw it in δ's type.
                gradient = tl.dot(delta, x.to(delta.dtype), gradient, input_precision=PRECISION)
            else:
                delta_channel = delta_row + channel * delta_strides[4]
                terms = tl.load(delta_channel + delta_offset[:, None], valid, other=0.0).to(
                    tl.float32
                )
                if HAS_INPUTS:
                    terms *= x.to(tl.float32)
                gradient += tl.sum(terms, 0)[None, :]
        if SCORE:
            distance = tl.sum(tl.abs(gradient - reference))
            tl.store(out_ptr + tile.to(tl.int64) * samples + sample, distance)
        else:
            total += gradient

    if not SCORE:
        slot = run.to(tl.int64) * tl.num_programs(0) + tile
        tl.store(out_ptr + slot * (BLOCK_O * BLOCK_J) + cell, total)
