# Build and test the sdist, then the wheels from that sdist. Nothing is published.
name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]
  pull_request:
    paths:
      - .github/workflows/wheels.yml
      - meson.*
      - pyproject.toml
      - src/kpca/_native/**
      - tools/cibuildwheel.toml

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Build the sdist
        run: |
          python -m pip install build
          python -m build --sdist
      - name: Install and test the sdist
        run: |
          python -m pip install "$(ls dist/*.tar.gz)[test-core]"
          python tools/main_job.py
          python -m pytest -q -m core
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    name: wheels (${{ matrix.runner }})
    needs: sdist
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: sdist
      - name: Extract the sdist
        shell: bash
        run: tar --extract --gzip --strip-components=1 --file kpca-*.tar.gz
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version

      # Homebrew's libomp requires the runner's macOS version, and conda-forge's only
      # macOS 11. With Apple's clang, Meson searches Homebrew's prefix for libomp.
      - name: Install conda-forge's libomp in Homebrew's prefix
        if: runner.os == 'macOS'
        run: |
          brew install micromamba
          brew uninstall --force --ignore-dependencies libomp
          CONDA_OVERRIDE_OSX=14.0 micromamba create --yes --prefix "$RUNNER_TEMP/libomp" \
            --override-channels --channel conda-forge llvm-openmp
          ln -s "$RUNNER_TEMP/libomp" /opt/homebrew/opt/libomp

      - name: Install cibuildwheel
        run: python -m pip install cibuildwheel==4.4.0
      - name: Build and test the wheels
        run: python -m cibuildwheel --config-file tools/cibuildwheel.toml
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error
