"""Prints mma_vectors.inc: random inputs of one output of mma, and what MMA-Sim makes of them.

It needs torch, and PyPI's mmasim 2.1.1. An argument sets how many vectors each kind of input gets.
"""

import math
import sys

import torch
from mmasim.nv_ptx.sim import MMA


def draw(kind: str, dtype: torch.dtype, count: int, width: int) -> torch.Tensor:
    shape = (count, width)
    x = torch.randn(shape)
    if kind == "spread":
        x *= 2.0 ** torch.randint(-20, 12, shape)
    elif kind == "sparse":
        x *= torch.rand(shape) < 0.3
        x *= torch.rand(count, 1) < 0.7
    elif kind == "full":  # the sum overflows 32 bits
        x = 1.99 - torch.rand(shape) / 100
    elif kind == "tiny":
        x *= 2.0 ** (-18 if dtype == torch.float16 else -68 if width > 1 else -135)
    elif kind == "huge":
        x *= 2.0 ** (13 if dtype == torch.float16 else 63 if width > 1 else 125)
    elif kind == "special":
        for value, share in (
            (math.inf, 0.02),
            (-math.inf, 0.01),
            (math.nan, 0.01),
            (-0.0, 0.2),
        ):
            x[torch.rand(shape) < share] = value
    return x.to(dtype)


def words(x: torch.Tensor) -> str:
    return ",".join(
        f"0x{word & 0xFFFFFFFF:x}" for word in x.reshape(-1).view(torch.int32).tolist()
    )


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 4
    torch.manual_seed(1)
    print("// Written by make_mma_vectors.py, with results from mmasim 2.1.1.")
    for name, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16)):
        for kind in ("normal", "spread", "sparse", "full", "tiny", "huge", "special"):
            a, b = draw(kind, dtype, count, 16), draw(kind, dtype, count, 16)
            c = draw(kind, torch.float32, count, 1)[:, 0]
            ampere, hopper = (
                MMA(arch, f"m16n8k16.f32.{name}.{name}.f32").dpa(a, b, c)
                for arch in ("Ampere", "Hopper")
            )
            for i in range(count):
                print(
                    f'{{"{name}",{{{words(a[i])}}},{{{words(b[i])}}},{words(c[i])},{words(ampere[i])},{words(hopper[i])}}},'
                )


if __name__ == "__main__":
    main()
