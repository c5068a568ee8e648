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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ".[sklearn]"
      - run: python tools/nightly.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: nightly
          path: |
            nightly.json
            nightly.xml
