"""Compiles the kernel for real cards, which needs none. Prints a line for each variant."""

from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from cuplot_plugin.gradients.backends.kernel import distance_kernel
from cuplot_plugin.gradients.backends.triton_backend import plan
from cuplot_plugin.gradients.forms import Products, Sums


def forms():
    """Every type meets both the matrix path and the channelwise one."""
    geometry = (3, 3), (1, 1), (1, 1), (1, 1)
    maps, tokens = torch.empty(8, 14, 14, 128), torch.empty(8, 50, 96)
    yield "convolution", Products(maps, maps, *geometry, groups=2)
    yield "convolution", Products(maps.half(), maps, *geometry)
    yield "tokens", Products.pointwise(tokens.bfloat16(), tokens.bfloat16())
    yield "linear", Products.pointwise(tokens[:, :1], tokens[:, :1])
    yield "depthwise", Products(maps.half(), maps.half(), *geometry, groups=128)
    yield "scale", Products.pointwise(tokens.bfloat16(), tokens, groups=96)
    yield "shift", Sums(tokens)


def pretend_to_have(capability):
    """Enough of a driver for Triton to bind, specialise and compile a launch as it would there."""
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )


if __name__ == "__main__":
    sums = torch.empty(16)
    for capability in (80, 90):
        pretend_to_have(capability)
        for name, form in forms():
            launch = plan(form)
            for score in (False, True):
                own = {"reference_ptr": sums, "out_ptr": sums, "run_length": 1 if score else 4}
                compiled = distance_kernel.warmup(
                    grid=(1,), SCORE=score, **own, **launch.arguments, **launch.constants
                )
                for samples in (1, 7, 16):  # so no later batch or stage waits for the compiler
                    other = own | launch.arguments | {"samples": samples, "run_length": samples}
                    again = distance_kernel.warmup(
                        grid=(1,), SCORE=score, **other, **launch.constants
                    )
                    assert again is compiled
                assert compiled.asm["cubin"]
                ptx = compiled.asm["ptx"]
                assert f".target sm_{capability}" in ptx
                print(f"sm_{capability}", name, form.delta.dtype, score, "mma." in ptx)
