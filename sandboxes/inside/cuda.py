"""Try the GPUs. It runs alone, on the host or in a sandbox, and imports nothing of ours.

With `launch`, it runs a kernel on each device: a driver that is too old for an image's CUDA
starts and counts its devices like any other. It prints what it found as JSON.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

# For the oldest devices that CUDA 12 serves. The driver compiles it for the device at hand.
KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry answer(.param .u64 place) {
    .reg .b32 %value;
    .reg .b64 %address;
    ld.param.u64 %address, [place];
    cvta.to.global.u64 %address, %address;
    mov.u32 %value, 42;
    st.global.u32 [%address], %value;
    ret;
}
"""


def call(name: str, *arguments: Any) -> None:
    code = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    if code:
        raise RuntimeError(f"the driver gives error {code} in {name}")


def launch_by_driver(number: int) -> None:
    device, answer, place = ctypes.c_int(), ctypes.c_int(), ctypes.c_uint64()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuDeviceGet", ctypes.byref(device), number)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), KERNEL)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"answer")
    call("cuMemAlloc_v2", ctypes.byref(place), ctypes.c_size_t(4))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(place))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", ctypes.byref(answer), place, ctypes.c_size_t(4))
    if answer.value != 42:
        raise RuntimeError("a kernel gave a wrong answer")


def launch(number: int) -> None:
    """By the sandbox's own PyTorch, if that is built for CUDA, since the agent will use it."""
    try:
        import torch
    except ImportError:
        torch = None
    if torch is None or torch.version.cuda is None:
        launch_by_driver(number)
        return
    try:
        ones = torch.ones(8, 8, device=f"cuda:{number}")
        float((ones @ ones + 1).sum())
    except Exception as error:
        said = str(error).strip().partition("\n")[0][:300]
        raise RuntimeError(f"PyTorch for CUDA {torch.version.cuda} says: {said}") from None


def main(launching: bool) -> None:
    count = ctypes.c_int()
    try:
        call("cuInit", 0)
        call("cuDeviceGetCount", ctypes.byref(count))
        for number in range(count.value if launching else 0):
            launch(number)
    except (OSError, RuntimeError) as error:
        print(json.dumps({"failure": str(error)}))
        return
    maps = Path("/proc/self/maps").read_text().splitlines()
    library = next(line for line in maps if "/libcuda.so" in line).split(None, 5)[5]
    found = {"libraries": str(Path(library).parent), "python": os.path.realpath(sys.executable)}
    print(json.dumps({"devices": count.value, **found}))
