"""Fast term counting.

Regular expressions, stop lists and stemmers process each distinct string once. Only the longest tokens are
looked up in Python; all other per-token work is vectorized.
"""

import string
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, count
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxtn.corpus.text.segmentation import TokenStream
from jaxtn.corpus.tokens import Text, Tokenizer, join_tokens

_WORD_BYTES = set((string.ascii_letters + string.digits + "'").encode()) | set(range(128, 256))
# Translation tables. The first lowers ASCII letters and replaces the bytes that no word contains by spaces.
_SPLIT_TABLE = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256)).lower()
_SPLIT_TABLE_WITH_PERIOD = _SPLIT_TABLE[: ord(".")] + b"." + _SPLIT_TABLE[ord(".") + 1 :]
_PUNCTUATION = set(string.punctuation.encode()) - set(b"'-")
_PUNCTUATION_TO_PERIOD = bytes(ord(".") if byte in _PUNCTUATION else byte for byte in range(256))
_BATCH_CHARACTERS = 200_000  # Text per vectorized batch, which bounds the temporary arrays.
_KEY = np.dtype("<u8")  # Eight bytes of a chunk, read as one integer.
_SCRAMBLE = 0x9E3779B97F4A7C15  # An invertible factor, without which similar keys collide in pandas' hash.
_PREFIX_MASKS = np.array([256**length - 1 for length in range(9)], _KEY)


def split_words(texts: Sequence[Text], tokenizer: Tokenizer) -> TokenStream:
    """Split the texts into words, before stop-word removal and stemming."""
    if tokenizer.split != "words":
        stream = _build_stream(map(tokenizer.split_custom_tokens, texts))
        if invalid := [word for word in stream.vocabulary if not isinstance(word, str)]:
            raise ValueError(f"tokens must be strings, got {invalid[0]!r}")
        return stream
    chunks = _split_chunks(texts, tokenizer)
    # Most chunks are a single ASCII word. Only the others need the tokenizer's regular expression.
    is_plain = np.fromiter(map(bytes.isalnum, chunks.vocabulary), bool, len(chunks.vocabulary))
    plain_words = b" ".join(compress(chunks.vocabulary, is_plain.tolist())).decode().split()
    other_chunks = map(bytes.decode, compress(chunks.vocabulary, (~is_plain).tolist()))
    other_words = ([word for word, _, _ in tokenizer.find_words(chunk)] for chunk in other_chunks)
    plain_offsets = np.arange(len(plain_words) + 1, dtype=np.int32)
    plain = TokenStream(plain_words, plain_offsets[:-1], plain_offsets)
    chunk_rows = np.where(is_plain, np.cumsum(is_plain), len(plain_words) + np.cumsum(~is_plain)) - 1
    words_by_chunk = _append_documents(plain, _build_stream(other_words, plain_words))
    stream = _select_documents(_select_documents(words_by_chunk, chunk_rows), chunks.ids)
    return replace(stream, offsets=stream.offsets[chunks.offsets])


def resplit_rows(
    stream: TokenStream, texts: Sequence[Text], rows: list[int], tokenizer: Tokenizer
) -> TokenStream:
    """Return `stream` with the documents at `rows` split again by `tokenizer`."""
    resplit = split_words([texts[row] for row in rows], tokenizer)
    merged = _build_stream([resplit.vocabulary], stream.vocabulary)
    resplit = TokenStream(merged.vocabulary, merged.ids[resplit.ids], resplit.offsets)
    order = np.arange(len(texts))
    order[rows] = len(texts) + np.arange(len(rows))
    return _select_documents(_append_documents(stream, resplit), order)


def _append_documents(first: TokenStream, second: TokenStream) -> TokenStream:
    """Concatenate two streams. The vocabulary of `second` must extend that of `first`."""
    offsets = np.append(first.offsets, len(first.ids) + second.offsets[1:].astype(np.int64))
    return TokenStream(second.vocabulary, np.append(first.ids, second.ids), offsets)


def _select_documents(stream: TokenStream, rows: np.ndarray) -> TokenStream:
    """Select documents by indexing the rows of a CSR matrix, which preserves the order within each row."""
    offsets = stream.offsets.astype(sparse.get_index_dtype(maxval=len(stream.ids)))
    shape = len(offsets) - 1, max(1, len(stream.vocabulary))
    selected = sparse.csr_array((np.ones(len(stream.ids), bool), stream.ids, offsets), shape=shape)[rows]
    return TokenStream(stream.vocabulary, selected.indices, selected.indptr)


def count_terms(stream: TokenStream, tokenizer: Tokenizer) -> tuple[sparse.csc_array, np.ndarray]:
    """Return the documents x terms counts and their terms, which are in no particular order."""
    term_columns: defaultdict[str, int] = defaultdict(count().__next__, {"": -1})
    word_terms = tokenizer.map_to_terms(stream.vocabulary)
    columns = np.fromiter(map(term_columns.__getitem__, word_terms), np.int32, len(word_terms))[stream.ids]
    terms, stop_mask = to_object_array(list(term_columns)[1:]), tokenizer.mask_contextual_stop_words(stream)
    positions = np.flatnonzero(columns >= 0 if stop_mask is None else (columns >= 0) & ~stop_mask)
    columns, rows, row_count = columns[positions], stream.find_rows(positions), len(stream.offsets) - 1

    blocks, block_terms = [_count_pairs(rows, columns, (row_count, len(terms)))], [terms]
    starts, ids = np.arange(len(columns)), columns  # Each phrase's first token, and its column in the block.
    for offset in range(1, tokenizer.ngrams):
        is_valid = np.pad(rows, (0, 1), constant_values=-1)[starts + offset] == rows[starts]
        if tokenizer.version > 1:  # No punctuation or removed word may lie between a phrase's terms.
            is_valid &= np.pad(positions, (0, 1))[starts + offset] - positions[starts] == offset
        starts = starts[is_valid]
        ids, prefixes, suffixes = _factorize_pairs(ids[is_valid], columns[starts + offset], len(terms))
        block_terms.append(block_terms[-1][prefixes] + " " + terms[suffixes])
        blocks.append(_count_pairs(rows[starts], ids, (row_count, len(prefixes))))
    if len(blocks) == 1:
        return blocks[0], terms
    # A custom token "new york" and the phrase of "new" and "york" are one term.
    targets, terms = pd.factorize(np.concatenate(block_terms))
    return remap_columns(sparse.hstack(blocks, format="csr"), targets, len(terms)).tocsc(), terms


def remap_columns(counts: Any, targets: np.ndarray, column_count: int) -> sparse.csr_array:
    """Add each column j of `counts` to column `targets[j]` of a new matrix, or drop it if that is -1."""
    sources, shape = np.flatnonzero(targets >= 0), (len(targets), column_count)
    coordinates = tuple(np.array([sources, targets[sources]], sparse.get_index_dtype(maxval=max(shape))))
    return (sparse.csc_array(counts) @ sparse.csc_array((np.ones(len(sources)), coordinates), shape)).tocsr()


def to_object_array(items: Sequence[Any]) -> np.ndarray:
    """Return a 1D object array, even if the items are sequences."""
    return np.fromiter(items, object, len(items))


def _split_chunks(texts: Sequence[Text], tokenizer: Tokenizer) -> TokenStream:
    """Split at ASCII spaces and punctuation, one batch of texts at a time. The vocabulary is bytes.

    A chunk of up to 16 bytes, as nearly all are, is read as two integer keys, its head and tail, and never
    becomes a Python object. A longer chunk has the head 0, and its index in `long_chunks` as the tail.
    """
    batch_size = max(1, _BATCH_CHARACTERS * len(texts) // max(1, sum(map(len, texts))))
    long_chunks: defaultdict[bytes, int] = defaultdict(count().__next__)
    heads, tails, tail_indices = [np.empty(0, _KEY)], [np.empty(0, _KEY)], [np.empty(0, np.intp)]
    offsets = [np.zeros(1, np.intp)]
    for start in range(0, len(texts), batch_size):
        batch = texts[start : start + batch_size]
        strings = [text if type(text) is str else join_tokens(text) for text in batch]
        data = f" {tokenizer.preprocess_texts(strings)} \0{' ' * 8}".encode("utf-8", "replace")
        if tokenizer.uses_boundaries:  # Each punctuation mark becomes a separate chunk.
            data = data.translate(_PUNCTUATION_TO_PERIOD).replace(b".", b" . ")
        text_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
        data = data.translate(_SPLIT_TABLE_WITH_PERIOD if tokenizer.uses_boundaries else _SPLIT_TABLE)
        starts, batch_heads, batch_tail_indices, batch_tails = _compute_chunk_keys(data, long_chunks)
        heads.append(batch_heads * _SCRAMBLE)
        tails.append(batch_tails)
        tail_indices.append(offsets[-1][-1] + batch_tail_indices)
        offsets.append(offsets[-1][-1] + np.searchsorted(starts, text_ends))
    ids, scrambled_heads = pd.factorize(np.concatenate(heads), size_hint=2**16)
    unique_heads = scrambled_heads * pow(_SCRAMBLE, -1, 2**64)
    tail_ids, unique_tails = pd.factorize(np.concatenate(tails))
    with_tail = np.concatenate(tail_indices)
    pair_ids, pair_heads, pair_tails = _factorize_pairs(ids[with_tail], tail_ids, len(unique_tails))
    ids[with_tail] = len(unique_heads) + pair_ids
    keys = np.column_stack([unique_heads[pair_heads], unique_tails[pair_tails]]).astype(_KEY)
    chunks = keys.view("S16").ravel().astype(object)
    is_long = keys[:, 0] == 0
    chunks[is_long] = to_object_array(list(long_chunks))[keys[is_long, 1]]
    chunks = np.append(unique_heads.astype(_KEY).view("S8").astype(object), chunks)
    is_used = np.zeros(len(chunks), bool)  # Some heads occur only with a tail.
    is_used[ids] = True
    compact_ids = np.cumsum(is_used, dtype=np.int32) - 1
    return TokenStream(chunks[is_used].tolist(), compact_ids[ids], np.concatenate(offsets))


def _compute_chunk_keys(data: bytes, long_chunks: defaultdict[bytes, int]) -> tuple[np.ndarray, ...]:
    """Return each chunk's start and head, then the indices of the chunks that have a tail, and those tails.

    `data` has a space before its first chunk, and eight after its last.
    """
    in_chunk = np.frombuffer(data, np.uint8) != ord(" ")
    edges = np.flatnonzero(in_chunk[1:] != in_chunk[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    lengths, windows = ends - starts, np.ndarray(len(data) - 7, _KEY, data, strides=(1,))
    heads = windows[starts] & _PREFIX_MASKS.take(lengths, mode="clip")
    with_tail = np.flatnonzero(lengths > 8)
    tails = windows[starts[with_tail] + 8] & _PREFIX_MASKS.take(lengths[with_tail] - 8, mode="clip")
    is_long = lengths[with_tail] > 16
    long = with_tail[is_long]
    chunks = map(data.__getitem__, map(slice, starts[long].tolist(), ends[long].tolist(), strict=True))
    heads[long], tails[is_long] = 0, np.fromiter(map(long_chunks.__getitem__, chunks), _KEY, len(long))
    return starts, heads, with_tail, tails


def _factorize_pairs(left: np.ndarray, right: np.ndarray, right_count: int) -> tuple[np.ndarray, ...]:
    """Return an id for each (left, right) pair, then the left and right members of each distinct pair."""
    pair_ids, pairs = pd.factorize(left.astype(np.int64, copy=False) * right_count + right)
    return pair_ids, *np.divmod(pairs, max(1, right_count))


def _build_stream(documents: Iterable[Iterable[Any]], vocabulary: Sequence[Any] = ()) -> TokenStream:
    """Assign ids to the documents' tokens. New tokens extend the initial `vocabulary`."""
    token_ids: defaultdict[Any, int] = defaultdict(count(len(vocabulary)).__next__, zip(vocabulary, count()))
    ids: list[int] = []
    offsets = [0]
    for tokens in documents:
        ids += map(token_ids.__getitem__, tokens)
        offsets.append(len(ids))
    index_dtype = sparse.get_index_dtype(maxval=len(ids))
    return TokenStream(list(token_ids), np.fromiter(ids, np.int32, len(ids)), np.array(offsets, index_dtype))


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csc_array:
    # `rows` is sorted, so grouping by column leaves duplicates adjacent and needs no sort.
    return sparse.csc_array((np.ones(len(rows)), (rows, columns.astype(np.int32, copy=False))), shape=shape)
