"""Tables with named columns (CSV, Parquet, data frames), turned into rows of features.

`options`, `names` and `detection` import without pyarrow; the other modules need it.
"""
