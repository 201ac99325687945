"""Single-cell counts: 10x Genomics directories and AnnData. Cells are documents, and genes are terms."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from jaxtn.corpus.checks import check_size
from jaxtn.corpus.container import Corpus
from jaxtn.corpus.formats.files import import_optional, open_file, read_text, split_lines, strip_compression
from jaxtn.corpus.formats.matrices import parse_matrix_market
from jaxtn.corpus.formats.read_options import ReadOptions, deduplicate_names, format_hint, format_names
from jaxtn.storage.values import check_sparse_indices

_MATRIX_PATTERNS = ("*.mtx", "*.mtx.gz", "*.mtx.bz2", "*.mtx.xz", "*.mtx.zip")
_SIDECARS = {"barcodes": ("*barcodes*",), "features": ("*features*", "*genes*")}


def find_10x(path: Path, options: ReadOptions) -> Path | None:
    """Return the matrix at or in `path`, if it belongs to a 10x sample."""
    if path.suffix.lower() in (".h5", ".h5ad"):
        return None
    directory = path if path.is_dir() else path.parent
    matrices = _glob_files(directory, *_MATRIX_PATTERNS) if path.is_dir() else [path] * (".mtx" in path.name)
    if not (options.format == "10x" or options.barcodes or options.features):
        is_plain = options.format or options.transpose or options.vocabulary is not None
        patterns = ("*barcodes*", "*features.tsv*", "*genes.tsv*")
        if not matrices or is_plain or not _glob_files(directory, *patterns):
            return None
    if len(matrices) > 1:
        raise ValueError(f"found several samples; pass one of {format_names([m.name for m in matrices])}")
    if path.is_dir() and not matrices:
        raise ValueError("a 10x directory needs matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv")
    return matrices[0] if matrices else path


def read_10x(matrix: Path, options: ReadOptions) -> Corpus:
    """Read the gene expression counts, with barcodes as ids and gene symbols as terms."""
    with open_file(matrix) as stream:
        counts = sparse.csr_array(parse_matrix_market(stream.read()).counts.T)
    barcodes, genes = (_read_sidecar(matrix, kind, options) for kind in _SIDECARS)
    if counts.shape != (len(barcodes), len(genes)):
        raise ValueError(
            f"the matrix has {counts.shape[1]:,} genes x {counts.shape[0]:,} cells, but {len(genes):,} genes "
            f"and {len(barcodes):,} barcodes are listed; pass {format_hint(barcodes='FILE')} and "
            f"{format_hint(features='FILE')}, or read only the matrix with {format_hint(format='mtx')}"
        )
    feature_types = [gene[2] if len(gene) > 2 else "" for gene in genes]
    symbols = [gene[:2][-1] for gene in genes]
    return _select_genes(counts, symbols, feature_types, [cell[0] for cell in barcodes])


def _glob_files(directory: Path, *patterns: str) -> list[Path]:
    paths = {path for pattern in patterns for path in directory.glob(pattern)}
    return sorted(path for path in paths if path.is_file() and path.name[0] != ".")


def _read_sidecar(matrix: Path, kind: str, options: ReadOptions) -> list[list[str]]:
    """Read the file in the option `kind`, or else the one with the same sample name as `matrix`."""
    if (path := getattr(options, kind)) is None:
        paths = [path for path in _glob_files(matrix.parent, *_SIDECARS[kind]) if ".mtx" not in path.name]
        paths = list({strip_compression(path): path for path in paths}.values())
        same_sample = [path for path in paths if _get_sample_name(path) == _get_sample_name(matrix)]
        # A series shares one list of genes, but each sample has its own barcodes.
        is_shared = kind == "features" or len(_glob_files(matrix.parent, *_MATRIX_PATTERNS)) == 1
        if not same_sample and not (is_shared and len(paths) == 1):
            raise ValueError(
                f"cannot find the {kind} of {matrix.name}; pass {format_hint(**{kind: 'FILE'})}, or read "
                f"only the matrix with {format_hint(format='mtx')}, and --transpose if genes are rows"
            )
        path = (same_sample or paths)[0]
    options.notes.append(f"{kind} from {Path(path).name}")
    return [line.split("\t") for line in split_lines(read_text(Path(path), options.encoding))]


def _get_sample_name(path: Path) -> str:
    return re.sub(r"matrix|counts?|barcodes|features|genes|\.\w+$|[\W_]", "", strip_compression(path).name)


def _select_genes(counts: Any, genes: Any, feature_types: Any, barcodes: Any, metadata: Any = None) -> Corpus:
    columns = [column for column, kind in enumerate(feature_types) if kind in ("Gene Expression", "GEX")]
    if 0 < len(columns) < len(genes):
        warnings.warn(f"excluded {len(genes) - len(columns):,} features that are not genes", stacklevel=2)
        counts, genes = counts[:, columns], [genes[column] for column in columns]
    return Corpus(counts, deduplicate_names([str(gene) for gene in genes]), barcodes, metadata)


def read_hdf5(path: Path) -> Corpus:
    """Read AnnData's .h5ad or Cell Ranger's .h5, whichever the file is."""
    try:
        with import_optional("h5py").File(path, "r") as root:
            groups = [group for group in root.values() if hasattr(group, "keys") and "barcodes" in group]
            if groups and "obs" not in root:
                return _read_cell_ranger(groups)
        data = import_optional("anndata").read_h5ad(path)
    except (OSError, LookupError, TypeError) as error:
        raise ValueError(f"the file is damaged, or is neither AnnData nor 10x: {error}") from error
    return convert_anndata(data)


def _read_cell_ranger(groups: list[Any]) -> Corpus:
    """Since Cell Ranger 3 there is one group. Before, each genome had its own, over the same barcodes."""
    blocks, genes, feature_types = [], [], []
    for group in groups:
        gene_count, cell_count = map(int, group["shape"][:])
        check_size(cell_count, gene_count, len(group["data"]))
        arrays = tuple(group[name][:] for name in ("data", "indices", "indptr"))
        blocks.append(check_sparse_indices(sparse.csr_array(arrays, (cell_count, gene_count))))
        genes += _read_strings(group["features/name" if "features" in group else "gene_names"])
        feature_types += _read_strings(group["features/feature_type"]) if "features" in group else []
    barcodes = _read_strings(groups[0]["barcodes"])
    if any(_read_strings(group["barcodes"]) != barcodes for group in groups[1:]):
        raise ValueError("the genomes list different cells; pass the raw matrix, or one genome's directory")
    return _select_genes(sparse.hstack(blocks, format="csr"), genes, feature_types, barcodes)


def _read_strings(dataset: Any) -> list[str]:
    return dataset.asstr("utf-8")[:].tolist()


def convert_anndata(data: Any) -> Corpus:
    """Use the layer "counts", else X, or else `raw` if that contains integers and X does not."""
    data = data.to_memory() if data.isbacked else data
    counts, features = data.layers.get("counts", data.X), data.var
    if counts is None:
        raise ValueError("the AnnData has neither X nor a layer named 'counts'")
    if not _is_integral(counts):
        if data.raw is not None and _is_integral(data.raw.X):
            counts, features = data.raw.X, data.raw.var
        else:
            warnings.warn("AnnData values are not integers; put raw counts in layers['counts']", stacklevel=2)
    check_size(counts.shape[0], counts.shape[1], counts.size)
    feature_types = features.get("feature_types", features.get("feature_type", []))
    return _select_genes(counts, features.index, feature_types, data.obs_names, data.obs)


def _is_integral(counts: Any) -> bool:
    values = counts.data if sparse.issparse(counts) else np.asarray(counts)
    return bool((values == np.round(values)).all())
