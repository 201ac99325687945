"""The functions that read a source into a Corpus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from jaxtn.corpus.container import Corpus
from jaxtn.corpus.encoder import NO_ENCODER_MESSAGE, Encoder
from jaxtn.corpus.formats.beir import Collection, read_judgements
from jaxtn.corpus.formats.read_options import Names, ReadOptions, to_list
from jaxtn.corpus.formats.sources import load_batches, load_source
from jaxtn.corpus.languages import StopWords, resolve_stop_words
from jaxtn.corpus.passages import split_passages
from jaxtn.corpus.tokens import Splitter, Tokenizer
from jaxtn.corpus.vocabulary import LanguageOptions, PruningOptions, count_texts, prune_counts
from jaxtn.storage import PathLike

_READ_OPTIONS = {field.name for field in fields(ReadOptions)}
_MIN_BATCH_ROWS = 1_000  # Column roles are inferred from the first batch, so it must not be too small.


def read_corpus(
    source: Any,
    text: str | Sequence[str] | None = None,
    label: str | None = None,
    id: str | None = None,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    columns: Sequence[str] | None = None,
    header: int | str | None = None,
    skip_rows: int | str | Sequence[int] | None = None,
    keep_rows: bool = False,
    delimiter: str | None = None,
    quote: str | None = None,
    missing: Names = None,
    zeros: Names = None,
    decimal: str | None = None,
    metadata: Any = None,
    ignore: Names = None,
    term_columns: Names = None,
    triples: Names = None,
    exact_labels: bool = False,
    date_format: str | None = None,
    vocabulary: PathLike | Sequence[str] | Mapping[Any, Any] | None = None,
    transpose: bool = False,
    first_index: int | None = None,
    barcodes: PathLike | None = None,
    features: PathLike | None = None,
    passage_length: int | None = None,
    tokenizer: Splitter | None = None,
    language: str | Sequence[str] | None = None,
    stop_words: StopWords = "auto",
    extra_stop_words: Iterable[str] = (),
    stem: str | bool | None = None,
    ngrams: int = 1,
    numbers: bool = False,
    emoji: bool = False,
    min_length: int = 2,
    min_df: float | str = "auto",
    max_df: float = 1.0,
    max_terms: int | str | None = "auto",
) -> Corpus:
    """Read texts or counts. Every document keeps its row, even if none of its words is kept.

    An ambiguous source raises ValueError, whose message names the option that resolves the ambiguity.

    Args:
        source: a file, a directory, "-" for standard input, an open file, a data frame, a list of texts,
            token lists or bags of words, a matrix of counts, an AnnData, or a Corpus to count again.
        text: the text column, or several to join. Detected automatically if it is unambiguous.
        label: the column that becomes `labels`.
        id: the id column. By default a column named "id", or else the row numbers.
        format: the file's format, if it cannot be detected.
        encoding: the file's text encoding.
        sheet: the worksheet of an xlsx file.
        columns: names for the columns of a CSV or xlsx file that has no header.
        header: the header's line number, starting at 1, or "none". Lines above it are skipped.
        skip_rows: line numbers to skip, starting at 1, such as [2] or "2,10-12".
        keep_rows: treat every row below the header as a document, even apparent units, totals or headers.
        delimiter: the character between cells, or "tab" or "space".
        quote: the character around a cell; "backslash" for quotes that are escaped so; or "none".
        missing: cells that denote a missing value, such as "NA".
        zeros: cells that denote a count of 0, such as "" or "-".
        decimal: the decimal mark, "." or ",", if 1.200 is ambiguous.
        metadata: columns that are metadata, and so neither terms, texts nor ids. Or a separate table of
            metadata, as a data frame or a file: its rows are matched by id if both sides have ids, and
            otherwise by position. A list may contain both.
        ignore: columns to exclude. In a table of counts, also rows, by their ids.
        term_columns: columns that are terms, although they resemble row numbers, totals or measurements.
        triples: the columns of the document, the term and the count, in a table with one row per count.
            With only the first two, each row is one token.
        exact_labels: do not merge labels that differ only in case or a final period.
        date_format: a pattern such as "%d/%m/%Y", "excel" or "unix". Matching metadata becomes dates.
        vocabulary: the terms of a source of counts, a mapping between them and column indices, or a file.
        transpose: the source of counts has terms in its rows.
        first_index: the index of the first term in an SVMlight or LDA-C file, 0 or 1.
        barcodes: the file that lists the cells of a 10x matrix.
        features: the file that lists its genes.
        passage_length: split documents into passages of about this many words.
        tokenizer: "words", "whitespace", or a function from a text to its tokens. The last two keep
            tokens unchanged, as do token lists.
        language: the texts' languages, main language first. By default they are detected.
        stop_words: a language, a file, several of these joined by commas, a list of words and phrases, or
            None. "auto" is each document's language, and removes nothing from custom tokens.
        extra_stop_words: words and phrases to remove as well.
        stem: a language for Snowball stemming, or True for the texts' language.
        ngrams: also count phrases of up to this many adjacent terms.
        numbers: keep words that are all digits.
        emoji: keep emoji.
        min_length: the minimum characters in a word, except in Chinese, Japanese and Korean.
        min_df: keep terms in at least this many documents; a float is a fraction. "auto" is 1 to 5,
            depending on the size of the corpus.
        max_df: keep terms in at most this many documents; a float is a fraction.
        max_terms: keep this many terms, by document frequency. "auto" is 10,000 unless `min_df` is set.
            For a source of counts, "auto" keeps every column, here and in `min_df`.

    Example:
        >>> corpus = read_corpus(["Cats chase mice.", "The dogs chase cats!"], extra_stop_words=["mice"])
        >>> corpus.vocabulary.tolist(), corpus.counts.toarray().tolist()
        (['cats', 'chase', 'dogs'], [[1.0, 1.0, 0.0], [1.0, 1.0, 1.0]])
    """
    options = ReadOptions(**{name: value for name, value in locals().items() if name in _READ_OPTIONS})
    corpus = _apply_passage_length(load_source(source, options), passage_length)
    pruning = PruningOptions(min_df, max_df, max_terms)
    if corpus.texts is None:
        needs_texts = stem or ngrams != 1 or tokenizer is not None or extra_stop_words or language or emoji
        if needs_texts or stop_words not in ("auto", "none", None):
            raise ValueError(
                "stop_words, extra_stop_words, stem, ngrams, tokenizer, language and emoji require texts, "
                "but the source contains counts"
            )
        return prune_counts(corpus, pruning)
    split = tokenizer or ("whitespace" if corpus.tokens else "words")
    base = Tokenizer(split, ngrams=ngrams, numbers=numbers, min_length=min_length, emoji=emoji)
    stop_languages, entries = resolve_stop_words(stop_words)
    entries += to_list(extra_stop_words)
    if passage_length is None and corpus.encoder:  # A corpus of passages is being counted again.
        passage_length = corpus.encoder.passage_length
    language_options = LanguageOptions(language, stop_languages, entries, stem)
    return count_texts(corpus, base, language_options, pruning, passage_length or None)


def read_like(
    source: Any, vocabulary: np.ndarray | None, encoder: Encoder | None, /, **options: Any
) -> Corpus:
    """Read new documents in the columns of a corpus or fitted model, with no pruning.

    Args:
        source: anything that `read_corpus` accepts.
        vocabulary: the terms, such as a model's `vocabulary_`.
        encoder: the Encoder for texts, such as a model's `encoder_`, or None for counts.
        **options: those of `read_corpus` that describe the source, and `passage_length`, which defaults to
            the encoder's; 0 disables splitting.

    Example:
        >>> old = read_corpus(["Cats chase mice."])
        >>> read_like(["Mice and zebras"], old.vocabulary, old.encoder).counts.toarray()
        array([[0., 0., 1.]])
    """
    (corpus,) = _read_aligned(source, vocabulary, encoder, None, options)
    return corpus


def read_batches(
    source: Any, vocabulary: np.ndarray | None, encoder: Encoder | None, /, size: int = 10_000, **options: Any
) -> Iterator[Corpus]:
    """Yield the rows of `read_like` a batch at a time, so that the file may be larger than memory.

    CSV, TSV, JSON Lines, lines and Parquet are streamed, compressed or not. Any other source, and a table
    that is transposed, contains triples or has a separate table of metadata, is first read completely.

    Args:
        source: anything that `read_corpus` accepts.
        vocabulary: the terms, such as a model's `vocabulary_`.
        encoder: the Encoder for texts, such as a model's `encoder_`, or None for counts.
        size: the maximum number of rows in a batch.
        **options: those of `read_like`.

    Example:
        >>> old = read_corpus(["Cats chase mice."])
        >>> batches = read_batches(["cats", "mice", "dogs"], old.vocabulary, old.encoder, size=2)
        >>> [batch.ids.tolist() for batch in batches]
        [['0', '1'], ['2']]
    """
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"size must be a positive integer, got {size!r}")
    for corpus in _read_aligned(source, vocabulary, encoder, max(size, _MIN_BATCH_ROWS), options):
        for start in range(0, len(corpus), size):
            yield corpus if len(corpus) <= size else corpus[start : start + size]


def read_beir(folder: PathLike, split: str | None = None, **options: Any) -> Collection:
    """Read a BEIR directory as (corpus, {query id: text}, {query id: {document id: relevance}}).

    Args:
        folder: contains corpus.jsonl, queries.jsonl and perhaps `qrels/`.
        split: a file of `qrels/`, by default "test" or the only one. The queries are those that it judges,
            or all of them if there is no `qrels/`.
        **options: those of `read_corpus`.

    Example:
        >>> from pathlib import Path
        >>> (folder := Path("tiny_beir")).mkdir(exist_ok=True)
        >>> _ = (folder / "corpus.jsonl").write_text('{"_id": "d1", "text": "Cats purr"}')
        >>> _ = (folder / "queries.jsonl").write_text('{"_id": "q1", "text": "cats"}')
        >>> read_beir(folder).queries
        {'q1': 'cats'}
    """
    queries, qrels = read_judgements(Path(folder), split, options.get("encoding", "utf-8"))
    return Collection(read_corpus(folder, **{**options, "format": "beir"}), queries, qrels)


def _apply_passage_length(corpus: Corpus, passage_length: int | None) -> Corpus:
    if not len(corpus):
        raise ValueError("the corpus is empty: it has no documents")
    return corpus if passage_length in (None, 0) else split_passages(corpus, passage_length)


def _read_aligned(
    source: Any, vocabulary: Any, encoder: Encoder | None, size: int | None, options: dict[str, Any]
) -> Iterator[Corpus]:
    passage_length = options.pop("passage_length", None)
    if invalid := sorted(set(options) - _READ_OPTIONS):
        raise ValueError(f"{', '.join(invalid)} cannot be set here: the model determines the tokenization")
    known_terms = frozenset(to_list(vocabulary))
    for corpus in load_batches(source, ReadOptions(**options, known_terms=known_terms), size):
        if corpus.texts is not None and corpus.encoder is None:
            if encoder is None:
                raise ValueError(NO_ENCODER_MESSAGE)
            passage_length = encoder.passage_length if passage_length is None else passage_length
        yield _apply_passage_length(corpus, passage_length).align_terms(vocabulary, encoder)
