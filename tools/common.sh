# shellcheck shell=bash
# Sourced by the check scripts. They run in a temporary directory, on a clone of HEAD.
set -euo pipefail

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$tools/.." source
unset PYTHONPATH KPCA_INSTRUCTION_SET
export PIP_QUIET=1

# The oldest supported version. The abi3 wheel has the tag of the Python that builds it.
python_version=$(<source/.python-version)
python=python$python_version

print_step() { printf '\n== %s\n' "$*"; }

# fail_check MESSAGE
fail_check() {
    echo "error: $1" >&2
    exit 1
}

# run_quietly COMMAND...: print the output of COMMAND only if it fails.
run_quietly() {
    "$@" >"$work/command.log" 2>&1 || {
        cat "$work/command.log" >&2
        fail_check "command failed: $*"
    }
}

# create_venv INTERPRETER DIRECTORY REQUIREMENT...
create_venv() {
    "$1" -m venv "$2"
    "$2/bin/pip" install "${@:3}"
}

# create_conda_environment DIRECTORY PLATFORM PACKAGE...
create_conda_environment() {
    run_quietly micromamba create --yes --prefix "$work/$1" --platform "$2" \
        --override-channels --channel conda-forge "${@:3}"
}

# build_wheel OUTPUT_DIRECTORY [PIP_OPTION...]
build_wheel() { builder/bin/pip wheel ./source --no-deps --wheel-dir "$@"; }

# Install pyproject.toml's build requirements in builder/, for builds without isolation.
install_build_requirements() {
    builder/bin/python -c "import tomllib
with open('source/pyproject.toml', 'rb') as file:
    print(*tomllib.load(file)['build-system']['requires'], sep='\n')" >build_requirements.txt
    builder/bin/pip install --requirement build_requirements.txt ninja
}

# cross_build_wheel PLATFORM CROSS_FILE OUTPUT_DIRECTORY
# With isolation, pip would install the build tools of PLATFORM, which cannot run here.
cross_build_wheel() {
    install_build_requirements
    _PYTHON_HOST_PLATFORM=$1 PATH="$work/builder/bin:$PATH" \
        build_wheel "$3" --no-build-isolation -Csetup-args=--cross-file="$2"
}

# repair_wheel DIRECTORY: bundle libgomp with the wheel in DIRECTORY, into repaired/.
repair_wheel() { PATH="$work/builder/bin:$PATH" auditwheel repair -w repaired "$1"/*.whl; }

# get_instruction_sets VENV: print the instruction sets that this CPU supports.
get_instruction_sets() {
    "$1/bin/python" -c "from kpca._native import system; print(*system.instruction_sets())"
}

create_venv "$python" builder build auditwheel patchelf
