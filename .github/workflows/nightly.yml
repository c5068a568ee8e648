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
      - run: python tools/nightly.py
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: nightly
          path: |
            nightly.json
            nightly.xml
