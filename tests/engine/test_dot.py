"""The integer sums are exact on every CPU path."""

import os
import shutil
import struct
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from support import kernels
from tickcast.engine.cpu import FEATURES, cpu_path
from tickcast.engine.dot import emit_dot
from tickcast.engine.vector import INT, INTS, LANES

X86_PATHS = {
    "avx-vnni": ("alderlake", "+avx,+avx2,+fma,+avxvnni"),
    "avx2": ("haswell", "+avx,+avx2,+fma"),
    "portable": ("x86-64", "+sse2"),
}


def test_this_cpu_gives_exact_sums_at_the_ends_of_the_range():
    assert cpu_path() in {"avx512-vnni", "arm-dotprod", *X86_PATHS}
    kernels.check_this_path()


@pytest.mark.parametrize("path", X86_PATHS)
def test_each_x86_path_gives_exact_sums(path):
    name, features = X86_PATHS[path]
    if not set(features.replace("+", "").split(",")) <= FEATURES:
        pytest.skip(f"this CPU cannot run {path}")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, kernels.__file__], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == path, done.stderr


def arm_function(path, quads):
    """dot(memory): from 16 rows of weights and then a row of codes, to 16 sums at the start."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [INTS.as_pointer()]), "dot")
    builder, (weights,) = ir.IRBuilder(function.append_basic_block()), function.args
    codes = builder.bitcast(builder.gep(weights, [INT(quads)]), INT.as_pointer())
    sums = INTS(None)
    for quad in range(quads):
        operands = (builder.load(builder.gep(x, [INT(quad)])) for x in (codes, weights))
        sums = emit_dot(builder, path, sums, [tuple(operands)])
    builder.store(sums, weights)
    builder.ret_void()
    return llvm.parse_assembly(str(function.module))


def arm_program(function, data):
    """An AArch64 ELF file that calls `function(data)` and prints the first 64 bytes of `data`."""
    start = [
        0x10008000,  # adr x0, data (4096 bytes on)
        0x94000009,  # bl function
        0xD2800020,  # mov x0, 1
        0x10007FA1,  # adr x1, data
        0xD2800802,  # mov x2, 64
        0xD2800808,  # mov x8, write
        0xD4000001,  # svc 0
        0xD2800000,  # mov x0, 0
        0xD2800BA8,  # mov x8, exit
        0xD4000001,  # svc 0
    ]
    body = (struct.pack("<10I", *start) + function).ljust(4096, b"\0") + data
    base, size = 0x400000, 128 + len(body)
    header = struct.pack(
        "<4s3B9xHHI3QI6H", b"\x7fELF", 2, 1, 1, 2, 183, 1, base + 128, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    segment = struct.pack("<II6Q", 1, 7, 0, base, base, size, size, 4096)
    return (header + segment).ljust(128, b"\0") + body


@pytest.mark.parametrize(("path", "features"), [("arm-dotprod", "+dotprod"), ("portable", "")])
def test_each_arm_path_gives_exact_sums(path, features, tmp_path):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(features=features)
    assert ("sdot" in machine.emit_assembly(arm_function(path, 8))) == (path == "arm-dotprod")
    if not shutil.which("qemu-aarch64"):
        pytest.skip("the assembly was checked, and running it needs qemu-user")
    sections = llvm.ObjectFileRef.from_data(machine.emit_object(arm_function(path, 8))).sections()
    code = next(section.data() for section in sections if section.is_text())
    rng = np.random.default_rng(0)
    weights = rng.integers(-127, 128, (LANES, 32), np.int8)
    weights[0], weights[1] = 127, -127
    for codes in (*weights[:2], rng.integers(-127, 128, 32, np.int8)):
        program = tmp_path / "dot"
        program.write_bytes(arm_program(code, weights.view(np.int32).T.tobytes() + codes.tobytes()))
        program.chmod(0o700)
        printed = subprocess.run(
            ["qemu-aarch64", "-cpu", "max", program], capture_output=True, check=True
        ).stdout
        np.testing.assert_array_equal(np.frombuffer(printed, np.int32), weights.astype(int) @ codes)
