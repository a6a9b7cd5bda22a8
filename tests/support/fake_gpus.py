"""Two GPUs that do not exist: a script for nvidia-smi, and a few lines of C for the driver."""

import os
import shutil
import subprocess

from tests.support.needs import need

SMI = """#!/bin/sh
case "$1" in --query-gpu=index) printf '0\\n1\\n'; exit;; esac
echo '
GPU 00000000:07:00.0
    GPU UUID                              : GPU-aaaa
    Minor Number                          : 2
GPU 00000000:0F:00.0
    GPU UUID                              : GPU-bbbb
    Minor Number                          : 0'
"""
DRIVER = """
#include <stdlib.h>
#include <unistd.h>
int cuInit(unsigned flags) {
    const char *broken = getenv("FAKE_GPUS_BROKEN");
    return broken && !access(broken, F_OK) ? 999 : 0;
}
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuModuleLoadData(void **module, const char *text) { return 0; }
int cuModuleGetFunction(void **kernel, void *module, const char *name) { return 0; }
int cuMemAlloc_v2(void **place, size_t size) { *place = calloc(1, size); return 0; }
int cuLaunchKernel(void *kernel, int a, int b, int c, int d, int e, int f, int shared,
                   void *stream, int ***parameters, void **extra) {
    if (getenv("FAKE_GPUS_NO_KERNEL")) return 209;
    **parameters[0] = 42;
    return 0;
}
int cuMemcpyDtoH_v2(int *to, int *from, size_t size) { *to = *from; return 0; }
"""


def install(folder, monkeypatch):
    """Outside the system's folders, as on Kubernetes. Once `folder/broken` exists, CUDA fails."""
    need(shutil.which("cc"), "needs a C compiler")
    folder.mkdir()
    (folder / "nvidia-smi").write_text(SMI)
    (folder / "nvidia-smi").chmod(0o755)
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1.2"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    (folder / "libcuda.so.1").symlink_to("libcuda.so.1.2")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("FAKE_GPUS_BROKEN", str(folder / "broken"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return folder
