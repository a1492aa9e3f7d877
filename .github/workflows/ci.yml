name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: make ${{ matrix.target }} on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test, python: "3.15" }
          - { target: test-oldest, python: "3.12" }
          - { target: test-install, python: "3.15" }
          - { target: test-browser, python: "3.15" }
          - { target: test-llama, python: "3.15" }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install llama.cpp
        if: matrix.target == 'test-llama'
        run: |
          "$CONDA/bin/conda" create -y -q -p "$RUNNER_TEMP/llama" --override-channels -c conda-forge 'llama.cpp=*=cpu*'
          mkdir "$RUNNER_TEMP/bin"
          ln -s "$RUNNER_TEMP/llama/bin/llama-server" "$RUNNER_TEMP/bin"
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - run: make ${{ matrix.target }}
