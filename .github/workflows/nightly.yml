name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  regressions:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install ".[sklearn]"
      - run: ooc-elm nightly tools/nightly/config.toml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: nightly
          path: |
            nightly.json
            nightly.xml

  slow-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install -e ".[test]"
      - run: pytest -n 2 -m slow

  oldest-dependencies:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.10"
      - name: Pin each lower bound in setup.cfg
        run: grep -oP '(?<![\w-])[\w-]+>=[\d.]+' setup.cfg | sed 's/>=/==/' | sort -u | tee oldest.txt
      - run: pip install -c oldest.txt -e ".[test]"
      - run: pytest -n 2 -m "slow or not slow"
