#!/usr/bin/env bash
# From LIBSVM text to predictions and a report, in the working folder.
# Needs the extras sklearn (for the data) and plot.
set -euo pipefail

python "$(dirname "$0")/digits.py"
ooc-elm convert digits.train.svm

# Without --method, --hidden and -C, train searches for them.
ooc-elm train digits.train.h5 -o digits.model.h5 --method rkelm --hidden 500 -C 1000 --mem 512M

ooc-elm evaluate digits.model.h5 digits.test.svm
ooc-elm predict digits.model.h5 digits.test.svm -o predictions.txt
ooc-elm report digits.model.h5 digits.test.svm -o report.html
