name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install "cibuildwheel>=3,<4"
      - run: cibuildwheel --output-dir dist
        env:
          CIBW_SKIP: "*-musllinux_* cp3??t-*"
          CIBW_TEST_EXTRAS: sklearn,plot
          CIBW_TEST_COMMAND: bash {project}/examples/command_line.sh
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - run: pip install build && python -m build --sdist
      - name: Install the sdist and use it outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          pip install "$(echo "$GITHUB_WORKSPACE"/dist/*.tar.gz)[sklearn,plot]"
          bash "$GITHUB_WORKSPACE/examples/command_line.sh"
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
