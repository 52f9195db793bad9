#!/usr/bin/env bash
# Check other CPUs and builds, from x86-64 Linux.
# CLANG names the clang executable. docs/platforms.md lists the required Debian packages.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
unset OPENBLAS_CORETYPE  # it would force kernels that an emulated CPU lacks

# check_build INSTRUCTION_SET PYTHON_COMMAND...
check_build() {
    "${@:2}" -c "import kpca; kpca.show_config()" | grep "instruction set: $1"
    "${@:2}" "$tools/main_job.py" saved
    "${@:2}" "$tools/ragged_sizes.py" 45
}

print_step "This CPU. Each later check also runs the models that the earlier ones saved"
build_wheel gcc
repair_wheel gcc
create_venv "$python" main repaired/*.whl
check_build "" main/bin/python

print_step "A CPU without AVX"
check_build baseline qemu-x86_64 -cpu Nehalem main/bin/python

print_step "A CPU with only AVX2"
# QEMU 7.2 crashes on a gather instruction in NumPy's AVX2 argpartition.
NPY_DISABLE_CPU_FEATURES=X86_V3 check_build avx2 \
    qemu-x86_64 -cpu Nehalem,+xsave,+avx,+avx2,+fma,+f16c,+bmi1,+bmi2,+abm,+movbe main/bin/python

print_step "aarch64"
create_conda_environment aarch64 linux-aarch64 "python=$python_version"
cross_build_wheel linux-aarch64 "$tools/aarch64.ini" arm
builder/bin/pip install arm/*.whl --target arm/site --only-binary :all: \
    --platform linux_aarch64 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
PYTHONPATH=arm/site check_build baseline \
    qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu "aarch64/bin/$python"

print_step "Without OpenMP: the same bits as one thread gives"
build_wheel serial -Csetup-args=-Dopenmp=disabled
builder/bin/pip install serial/*.whl --target serial/site --no-deps
PYTHONPATH=serial/site main/bin/python -c "import kpca; kpca.show_config()" | grep "OpenMP: not"
OMP_NUM_THREADS=1 main/bin/python "$tools/main_job.py" >one_thread.txt
PYTHONPATH=serial/site main/bin/python "$tools/main_job.py" | diff one_thread.txt -

print_step "clang, on each instruction set of this CPU"
CC=${CLANG:-clang} build_wheel clang
builder/bin/pip install clang/*.whl --target clang/site --no-deps
levels=$(get_instruction_sets main)
for level in $levels; do
    KPCA_INSTRUCTION_SET=$level PYTHONPATH=clang/site check_build "$level" main/bin/python
done

print_step "arm64 macOS: compile and link only"
CONDA_OVERRIDE_OSX=14.0 create_conda_environment macos osx-arm64 "python=$python_version" llvm-openmp
install_build_requirements
builder/bin/pip install ziglang macholib
cat >macos.ini <<END
[binaries]
c = ['$work/builder/bin/python', '-m', 'ziglang', 'cc', '-target', 'aarch64-macos.14.0']
pkg-config = 'pkg-config'

[built-in options]
c_args = ['-I$work/macos/include']
# zig cc does not link libomp for -fopenmp.
c_link_args = ['-L$work/macos/lib', '-lomp']

[host_machine]
system = 'darwin'
subsystem = 'macos'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
export ZIG_GLOBAL_CACHE_DIR=$work/zig_cache PATH=$work/builder/bin:$PATH
# The Linux interpreter then reports the macOS configuration, including its headers.
_PYTHON_SYSCONFIGDATA_PATH=$work/macos/lib/$python _PYTHON_SYSCONFIGDATA_NAME=_sysconfigdata__darwin_darwin \
    run_quietly meson setup macos_build source --cross-file macos.ini
run_quietly meson compile -C macos_build
builder/bin/python - macos_build/src/kpca/_native/{system,baseline_float32,baseline_float64}.abi3.so <<'END'
import sys
from pathlib import Path

from macholib.mach_o import CPU_TYPE_NAMES, LC_BUILD_VERSION
from macholib.MachO import MachO

for path in map(Path, sys.argv[1:]):
    (image,) = MachO(path).headers
    architecture = CPU_TYPE_NAMES[image.header.cputype]
    libraries = [name for _, _, name in image.walkRelocatables()]
    (target,) = (c.minos >> 16 for load, c, _ in image.commands if load.cmd == LC_BUILD_VERSION)
    print(f"{path.name}: {architecture}, macOS {target}, linked against {libraries}")
    assert architecture == "ARM64", f"Expected ARM64, got {architecture}."
    assert target == 14, f"Expected the deployment target 14, got {target}."
    assert "@rpath/libomp.dylib" in libraries, f"{path.name} is not linked against libomp."
END

print_step "All passed"
