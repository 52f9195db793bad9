#!/usr/bin/env bash
# Check each way to install kpca. Arguments: other interpreters to run the wheel on.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
[ $# -gt 0 ] || set -- python3.15

print_step "An sdist, and one abi3 wheel from it"
run_quietly builder/bin/python -m build --outdir dist source
repair_wheel dist
ls dist/*.tar.gz repaired/*-"cp${python_version/./}"-abi3-manylinux*.whl

print_step "The wheel holds the tracked Python files, the native modules and nothing else"
python3 -m zipfile -e dist/*.whl unpacked
diff <(cd unpacked && find . -type f ! -name '*.abi3.so' ! -path '*.dist-info/*' | cut -c3- | sort) \
    <(git -C source/src ls-files '*.py' '*.pyi' '*/py.typed' | sort)

print_step "The repaired wheel"
create_venv "$python" main repaired/*.whl torch
main/bin/python "$tools/main_job.py"

for imports in "kpca, sklearn.cluster, torch" "sklearn.cluster, kpca, torch" "torch, sklearn.cluster, kpca"; do
    print_step "After import $imports"
    PYTHONPATH=$tools main/bin/python -c "import $imports, main_job
torch.ones(10**6).exp().sum()  # starts its OpenMP workers
main_job.main()"
done

for interpreter in "$@"; do
    print_step "The repaired wheel on $("$interpreter" --version)"
    rm -rf other
    create_venv "$interpreter" other repaired/*.whl
    other/bin/python "$tools/main_job.py"
done

for origin in dist/*.tar.gz "git+file://$work/source"; do
    print_step "Installed from $origin"
    main/bin/pip uninstall --yes kpca
    main/bin/pip install "$origin"
    main/bin/python "$tools/main_job.py"
done

print_step "Free-threaded Python"
create_conda_environment conda_free_threaded linux-64 "python-freethreading=$python_version"
create_venv conda_free_threaded/bin/python free_threaded "./source[test-core]"
unset PYTHON_GIL # It would override what the extension modules declare.
PYTHONPATH=$tools free_threaded/bin/python -c "import sys, main_job
main_job.main()
assert not sys._is_gil_enabled(), 'Importing kpca or fitting enabled the GIL.'"
(cd source && "$work/free_threaded/bin/python" -m pytest -q -m core)

print_step "All passed"
