"""Run by `make test-gpu`, on a machine with an NVIDIA GPU. CUDA is called through ctypes."""

import os
import subprocess

import pytest

from harness.machine.gpus import visible_gpus
from sandboxes import gpus
from sandboxes.base import SandboxSpec
from tests.sandboxes.support import BACKENDS, bash, eventually, make_places, printed, python, ready
from tests.support.needs import need
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL, tiny_task

pytestmark = pytest.mark.gpu

OPEN = """
import ctypes, uuid
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
cuda = ctypes.CDLL("libcuda.so.1")
def call(name, *arguments):
    code = getattr(cuda, name)(*arguments)
    assert code == 0, f"CUDA error {code} in {name}"
call("cuInit", 0)
context, memory = c_void_p(), c_uint64()
call("cuDevicePrimaryCtxRetain", byref(context), 0)
call("cuCtxSetCurrent", context)
"""
NAME_DEVICES = """
count, found = c_int(), ctypes.create_string_buffer(16)
call("cuDeviceGetCount", byref(count))
for device in range(count.value):
    call("cuDeviceGetUuid", found, device)
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""
# PTX text, so that the driver must also find its compiler.
SQUARE_SEVEN = '''
module, kernel, answer = c_void_p(), c_void_p(), c_int(7)
call("cuModuleLoadData", byref(module), b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry square(.param .u64 at) {
    .reg .u64 p; .reg .u32 n;
    ld.param.u64 p, [at]; ld.global.u32 n, [p]; mul.lo.u32 n, n, n; st.global.u32 [p], n; ret;
}""")
call("cuModuleGetFunction", byref(kernel), module, b"square")
call("cuMemAlloc_v2", byref(memory), c_size_t(4))
call("cuMemcpyHtoD_v2", memory, byref(answer), c_size_t(4))
arguments = (c_void_p * 1)(ctypes.addressof(memory))
call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
call("cuMemcpyDtoH_v2", byref(answer), memory, c_size_t(4))
print(answer.value)
'''
HOLD_TWO_GIB = """
call("cuMemAlloc_v2", byref(memory), c_size_t(2 << 30))
call("cuMemsetD8_v2", memory, 1, c_size_t(2 << 30))
print("held")
import time; time.sleep(SECONDS)
"""


@pytest.fixture
def device():
    need(visible_gpus(), "needs an NVIDIA GPU")
    return visible_gpus()[-1]


def image_for(name):
    """A node without internet cannot build an image, so one may be named for each backend."""
    return os.environ.get(f"MEDSTAGE_TEST_{name.upper()}_IMAGE")


def sandbox_with(name, root, **settings):
    backend = ready(name)
    image = backend.ensure_image(image_for(name), print)
    return backend(SandboxSpec(make_places(root), image, **settings))


def used_mib(device):
    query = ["nvidia-smi", "-i", device, "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(query, capture_output=True, text=True, check=True).stdout)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_kernel_runs_on_the_leased_device_and_no_other_is_seen(name, device, tmp_path):
    (leased,) = gpus.leased((device,))
    with sandbox_with(name, tmp_path, gpus=(device,)) as sandbox:
        assert printed(python(sandbox, OPEN + NAME_DEVICES)) == leased.uuid
        assert printed(python(sandbox, OPEN + SQUARE_SEVEN)) == "49"
        assert leased.uuid in printed(bash(sandbox, "nvidia-smi -L"))


@pytest.mark.parametrize("name", BACKENDS)
def test_without_a_lease_cuda_finds_no_device(name, device, tmp_path):
    with sandbox_with(name, tmp_path) as sandbox:
        assert python(sandbox, OPEN).exit_code == 1
        if sandbox.isolated:
            overridden = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'\n" + OPEN
            assert python(sandbox, overridden).exit_code == 1


@pytest.mark.parametrize("name", BACKENDS)
def test_device_memory_is_outside_the_limit_and_a_timeout_frees_it(name, device, tmp_path):
    before = used_mib(device)
    with sandbox_with(name, tmp_path, gpus=(device,), memory_bytes=1 << 30) as sandbox:
        done = python(sandbox, OPEN + HOLD_TWO_GIB.replace("SECONDS", "200"), timeout=8)
        assert (done.stdout, done.ended_by) == ("held\n", "timeout")
        eventually(lambda: used_mib(device) < before + 1024)


@pytest.mark.parametrize("name", BACKENDS)
def test_a_run_outlives_its_own_cuda_errors(name, device, tmp_path):
    ready(name)
    task = tiny_task(tmp_path / "tiny", toml="[sandbox]\ngpus = 1")
    too_much = 'call("cuMemAlloc_v2", byref(memory), c_size_t(1 << 44))'
    agent = Commands([("python", OPEN + too_much), ("python", OPEN + SQUARE_SEVEN), ANSWER_ALL])
    result = run(tmp_path, task, agent, sandbox=name, image=image_for(name))
    failed, squared, _ = (outcome.result for outcome in agent.outcomes)
    assert ("CUDA error 2" in failed.stderr, squared.stdout) == (True, "49\n")
    assert (result.status, result.scores.task, result.warnings) == ("submitted", 0.75, ())
