"""How programs lay a matrix and its labels out in HDF5: AnnData, 10x Genomics, Loom and MATLAB."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ooc_elm.data.arrays.hdf5_arrays import hdf5_array
from ooc_elm.data.arrays.hdf5_nodes import Node
from ooc_elm.data.arrays.label_layouts import LabelColumn, LabelLayout, array_labels
from ooc_elm.data.arrays.matrix import CsrMatrix, DenseMatrix, RowNumbers, dense_matrix, row_place
from ooc_elm.data.labels import MAX_CLASSES
from ooc_elm.errors import DataError
from ooc_elm.runtime.wording import listing

_NAMES_SOUGHT = 1000
_CSR_PARTS = ("indptr", "indices", "data")
# As loompy and AnnData write them.
_LOOM_GENES = ("Gene", "var_names", "Accession")
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def find_matrix(root: Node, member: str | None) -> Node:
    """Return the named matrix, or else the one that a file of this kind is about."""
    if member is None and _is_anndata(root):
        member = "X"
    elif member is None and _is_loom(root):
        member = "matrix"
    elif member is None and len(root.item) == 1 and _is_10x(only := root[next(iter(root.item))]):
        return only
    return _find(root, member, "the rows")


def matrix_at(node: Node, name: str) -> DenseMatrix | CsrMatrix:
    layout = node.text("encoding-type") or node.text("h5sparse_format")
    if layout.startswith("csc"):
        raise DataError(
            f"{name} is stored by columns (CSC), so its rows cannot be streamed. "
            "Save it again after `adata.X = adata.X.tocsr()`."
        )
    if layout.startswith("csr"):
        shape = node.item.attrs.get("shape", node.item.attrs.get("h5sparse_shape"))
    elif _is_10x(node):  # Genes by cells in CSC form, which is cells by genes in CSR form.
        shape = hdf5_array(node["shape"])[0:2][::-1]
    else:
        # A dataset that the caller hands over has the shape that the caller sees.
        return dense_matrix(_array_at(node, as_stored=node.file is None), name)
    n_rows, n_columns = map(int, shape)
    indptr, indices, data = (hdf5_array(node[part]) for part in _CSR_PARTS)
    return CsrMatrix(indptr, indices, data, (n_rows, n_columns), name)


def gene_names(matrix: Node) -> list[str]:
    """The names of the columns of an AnnData, Loom or 10x matrix; otherwise none."""
    column = _gene_column(matrix)
    names = [] if column is None else column[0 : column.shape[0]].tolist()
    return [
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names
    ]


def _gene_column(matrix: Node) -> Any:
    root, path, index = matrix.root, matrix.item.name, None
    if _is_10x(matrix):
        index = matrix.find("features/name") or matrix.find("gene_names")
    elif _is_loom(root) and path.startswith(("/matrix", "/layers/")):
        index = next(filter(None, (root.find(f"row_attrs/{n}") for n in _LOOM_GENES)), None)
    elif _is_anndata(root) and (path in ("/X", "/raw/X") or path.startswith("/layers/")):
        var = root.find("raw/var" if path == "/raw/X" else "var")
        if var and var.is_dataset:
            return _Field(var, "index") if "index" in (var.item.dtype.names or ()) else None
        index = var and var.find(var.text("_index") or "_index")
    if index and index.has("values"):
        index = index["values"]
    return hdf5_array(index) if index and index.is_dataset else None


def labels_in(root: Node, member: str | None) -> LabelLayout:
    if member and not member.startswith("/"):
        if _is_anndata(root):
            obs = root["obs"]
            _require_column(obs, member)
            if obs.is_dataset:
                return _record_field(obs, member)
            member = f"obs/{member}"
        elif _is_loom(root) and root["col_attrs"].has(member):
            member = f"col_attrs/{member}"
    node = _find(root, member, "the labels")
    layout = node.text("encoding-type")
    if layout == "categorical":
        return _categorical(hdf5_array(node["codes"]), node["categories"], node.name)
    if "categories" in node.item.attrs:  # As AnnData 0.7 wrote them.
        categories = replace(node, item=node.root.item[node.item.attrs["categories"]])
        return _categorical(hdf5_array(node), categories, node.name)
    if layout.startswith("nullable"):
        return LabelColumn(_Unmasked(node), node.name)
    # In MATLAB, a row vector is as good a list of labels as a column.
    is_row = node.is_dataset and node.item.shape[1:] == (1,)
    return array_labels(_array_at(node, as_stored=is_row), node.name, one_hot=True)


def _array_at(node: Node, as_stored: bool = False) -> Any:
    """Open a dense array. MATLAB reverses the axes of all that it saves, and Loom its matrices'."""
    matlab_class = node.text("MATLAB_class")
    if "MATLAB_sparse" in node.item.attrs:
        raise DataError(
            f"{node.name} is a sparse MATLAB matrix, which is stored by columns, so its rows "
            "cannot be streamed. Save full(X) instead, or write LIBSVM text with libsvmwrite."
        )
    if matlab_class and not matlab_class.startswith(_MATLAB_NUMBERS):
        raise DataError(
            f"{node.name} is a MATLAB {matlab_class}. Save a numeric array instead; grp2idx "
            "numbers text labels, and table2array turns a table into a matrix."
        )
    by_gene = _is_loom(node.root) and node.item.name.startswith(("/matrix", "/layers/"))
    return hdf5_array(node, transposed=bool(matlab_class or by_gene) and not as_stored)


def _require_column(obs: Node, column: str) -> None:
    columns = (obs.item.dtype.names or ()) if obs.is_dataset else list(obs.item)
    if column not in columns and not obs.find(column):
        shown = listing([name for name in columns if not name.startswith("_")], quoted=False)
        raise DataError(f"{obs.file_name} has no column {column!r} in obs. It has: {shown}.")


def _record_field(obs: Node, column: str) -> LabelLayout:
    """Up to AnnData 0.6, obs is an array of records, and their categories are in uns."""
    field, name = _Field(obs, column), f"{obs.name}/{column}"
    categories = obs.find(f"/uns/{column}_categories")
    if categories and field.dtype.kind in "iu":
        return _categorical(field, categories, name)
    return LabelColumn(field, name)


def _categorical(codes: Any, categories: Node, name: str) -> LabelLayout:
    listed = hdf5_array(categories if categories.is_dataset else categories["values"])
    if listed.shape[0] > MAX_CLASSES:
        raise DataError(f"{name} has more than {MAX_CLASSES:,} categories. Choose another column.")
    return LabelColumn(codes, name, listed[0 : listed.shape[0]])


class _Field:
    """One field of an array of records."""

    def __init__(self, node: Node, field: str) -> None:
        self._records, self._field = hdf5_array(node), field
        self.shape, self.dtype = self._records.shape, self._records.dtype[field]

    def __getitem__(self, rows: RowNumbers) -> Any:
        return self._records[rows][self._field]


class _Unmasked:
    """An AnnData column that may have missing values, which labels must not."""

    def __init__(self, node: Node) -> None:
        self._values, self._mask = hdf5_array(node["values"]), hdf5_array(node["mask"])
        self.shape, self.dtype, self._name = self._values.shape, self._values.dtype, node.name

    def __getitem__(self, rows: RowNumbers) -> Any:
        if (mask := self._mask[rows]).any():
            place = row_place(self._name, rows, int(mask.argmax()))
            raise DataError(f"{place}: the label is missing. Drop the rows that have no label.")
        return self._values[rows]


def _find(root: Node, member: str | None, purpose: str) -> Node:
    """Return the named object, or else the file's only dataset."""
    if member and (node := root.find(member)):
        return node
    found: list[str] = []

    def note(name: str, item: Any) -> bool | None:
        if hasattr(item, "shape") and not name.startswith("#"):  # MATLAB's own start with "#".
            found.append(f"/{name}")
        return len(found) > _NAMES_SOUGHT or None

    root.item.visititems(note)
    if member is None and len(found) == 1:
        return root[found[0]]
    name = root.file_name
    if member is None and "identity" in root.item.attrs and root.has("blocks"):
        raise DataError(f"{name} is a converted file, not a matrix of {purpose}.")
    problem = f"has no {member!r}" if member else "is not an ooc-elm data file"
    raise DataError(
        f"{name} {problem}. Name the dataset that holds {purpose}, as in {name}:/NAME. "
        f"It has: {listing(found, quoted=False)}."
    )


def _is_anndata(root: Node) -> bool:
    return root.has("obs", "var")


def _is_loom(root: Node) -> bool:
    return root.has("matrix", "row_attrs", "col_attrs")


def _is_10x(node: Node) -> bool:
    return node.has(*_CSR_PARTS, "shape", "barcodes")
