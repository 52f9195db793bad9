#!/usr/bin/env bash
# Cross-compile the Windows wheel on x86-64 Debian, repair it, and test it under Wine.
# Arguments go to pytest. docs/platforms.md lists the required Debian packages.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

llvm_directory=${LLVM_DIRECTORY:-/usr/lib/llvm-19}
wine_headers=/usr/include/wine/wine
wine_libraries=/usr/lib/x86_64-linux-gnu/wine/x86_64-windows
for path in "$llvm_directory"/bin/{clang-cl,lld-link,llvm-lib} "$wine_headers" "$wine_libraries"; do
    [ -e "$path" ] || fail_check "$path does not exist; see docs/platforms.md"
done

export WINEPREFIX=$work/wine WINEDEBUG=-all WINDOWS_PYTHON=$work/windows/python.exe
# Disable the Mono and Gecko installers, the crash dialog, and Python's WMI queries,
# which Wine 8 does not implement. Prefer Microsoft's C runtime to Wine's.
export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;_wmi.pyd=;ucrtbase=n,b"
# The DLLs that conda-forge's Python needs, such as OpenSSL and libffi.
export WINEPATH="Z:$work/windows/Library/bin"
# This stops only the server of WINEPREFIX, which would otherwise write to it later.
trap 'wineserver --kill || true; wineserver --wait; rm -rf "$work"' EXIT

# Under Wine, Python requires valid standard streams, which pipes are.
run_windows_python() { : | wine "$WINDOWS_PYTHON" -u "$@" 2>&1 | cat; }

# install_for_windows REQUIREMENT...
install_for_windows() {
    builder/bin/pip install --target windows/Lib/site-packages --no-compile \
        --platform win_amd64 --only-binary :all: "$@"
}

# Wine's headers and import libraries replace the Windows SDK.
create_sdk() {
    mkdir -p sdk/{bin,include,lib}
    ln -s "$llvm_directory"/bin/{clang-cl,lld-link,llvm-lib} "$tools/windows/wine-python" sdk/bin
    export PATH=$work/sdk/bin:$PATH LIB=$work/sdk/lib
    export INCLUDE="$wine_headers/msvcrt;$wine_headers/windows;$work/sdk/include"

    # The C runtime, then the libraries that Meson links by default.
    for name in ucrtbase ntdll \
        kernel32 user32 gdi32 winspool shell32 ole32 oleaut32 uuid comdlg32 advapi32; do
        ln -s "$wine_libraries/lib$name.a" "sdk/lib/$name.lib"
    done
    cp openmp/Library/include/omp.h sdk/include
    cp openmp/Library/lib/libomp.lib sdk/lib
    cp compiler_rt/lib/clang/*/lib/windows/clang_rt.builtins-x86_64.lib sdk/lib
    llvm-lib /llvmlibempty /out:sdk/lib/oldnames.lib
    clang-cl /c /GS- /Zl /Fosdk/startup.obj -- "$tools/windows/startup.c"
    llvm-lib /out:sdk/lib/msvcrt.lib sdk/startup.obj
}

print_step "Windows Python and the cross-compilation toolchain"
create_conda_environment windows win-64 "python=$python_version"
# libomp has its own prefix, so that it is on PATH only where a step adds it.
create_conda_environment openmp win-64 --no-deps llvm-openmp
create_conda_environment compiler_rt win-64 --no-deps compiler-rt22_win-64
ln -s include windows/Include # sysconfig reports this spelling.
create_sdk
run_quietly wine winecfg -v win10
run_windows_python -VV

print_step "Build the wheel with clang-cl"
cross_build_wheel win-amd64 "$tools/windows/cross.ini" unrepaired
wheel=$(ls unrepaired/*-"cp${python_version/./}"-abi3-win_amd64.whl)
builder/bin/python -m zipfile --list "$wheel" >contents.txt
if grep -E '\.(lib|exp|pdb) ' contents.txt; then
    fail_check "$wheel contains the linker outputs listed above"
fi

print_step "The unrepaired wheel, with libomp.dll on PATH"
# pip evaluates environment markers for Linux, so it omits the Windows-only dependencies.
install_for_windows "${wheel}[test-core]" colorama tzdata
WINEPATH="Z:$work/openmp/Library/bin;$WINEPATH" run_windows_python "$tools/main_job.py"

print_step "The repaired wheel, without libomp.dll on PATH"
builder/bin/pip install delvewheel
# Wine's import library names ucrtbase.dll, a part of Windows, where Microsoft's names API sets.
run_quietly builder/bin/delvewheel repair --exclude ucrtbase.dll \
    --add-path openmp/Library/bin -w repaired "$wheel"
rm -r windows/Lib/site-packages/kpca{,-*.dist-info}
install_for_windows --no-deps repaired/*.whl
ls windows/Lib/site-packages/kpca.libs/libomp*.dll
run_windows_python -c "import kpca; kpca.show_config()"
run_windows_python "$tools/main_job.py"
run_windows_python "$tools/ragged_sizes.py" 90
run_windows_python "$tools/windows/check_blas_limit.py"

print_step "The core tests"
cd source
run_windows_python -m pytest -q -m core "$@"

print_step "All passed"
