"""Documents as counts: reading files, tokens, pruning, and writing result tables. Needs no JAX."""

from jaxtn.corpus.checks import check_counts, is_text_input
from jaxtn.corpus.container import Corpus, ids_of
from jaxtn.corpus.encoder import Encoder
from jaxtn.corpus.reading import read_batches, read_beir, read_corpus, read_like
from jaxtn.corpus.sample import sample_corpus
from jaxtn.corpus.tokens import Span, Tokenizer
from jaxtn.corpus.vocabulary import with_class_terms
from jaxtn.corpus.writing import write_table

__all__ = [
    "Corpus",
    "Encoder",
    "Span",
    "Tokenizer",
    "check_counts",
    "ids_of",
    "is_text_input",
    "read_batches",
    "read_beir",
    "read_corpus",
    "read_like",
    "sample_corpus",
    "with_class_terms",
    "write_table",
]
