#!/usr/bin/env bash
# Run the native code under AddressSanitizer and UndefinedBehaviorSanitizer, with GCC.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

CC=gcc CFLAGS="-g -fsanitize=float-cast-overflow -fno-sanitize-recover=all" build_wheel checked \
    -Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Doptimization=1
create_venv "$python" main "$(ls checked/*.whl)[test-core]" "dask[array]"

# Python's own allocator would hide overruns of small buffers, and it frees little at exit.
export PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD

levels=$(get_instruction_sets main)
for level in $levels; do
    print_step "$level"
    export KPCA_INSTRUCTION_SET=$level
    main/bin/python "$tools/ragged_sizes.py" 600
    main/bin/python -m pytest -q --capture=sys source/tests/test_{storage,linear,lapack,gradients}.py
done

print_step "All passed"
