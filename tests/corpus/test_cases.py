"""Small files that imitate problematic real-world inputs, each with its expected result."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxtn
from jaxtn.corpus import read_corpus
from jaxtn.tracenorm.levels import find_levels

CASES = Path(__file__).parent / "cases"


def list_row_terms(corpus):
    return [sorted(corpus.vocabulary[corpus.counts[[row]].indices]) for row in range(len(corpus))]


def test_tagged_records_are_not_lines():
    with pytest.raises(ValueError, match="not appear to contain one text per line"):
        read_corpus(CASES / "tables/wos_tagged.txt")


@pytest.mark.parametrize(
    ("name", "error_count", "row_count", "column"),
    [
        ("wos_tabbed.txt", 0, 6, "AB"),
        ("qualtrics_two_rows.csv", 1, 8, "Q2"),
        ("surveymonkey.csv", 1, 8, "What should the council improve first?"),
        ("tickets.csv", 0, 6, "notes"),
        ("no_comment.csv", 0, 3, "text"),
    ],
)
def test_tables_of_texts(read_with_hints, name, error_count, row_count, column):
    corpus = read_with_hints(CASES / "tables" / name, error_count)
    assert (len(corpus), corpus.account.column_roles["text"]) == (row_count, [column])
    if "Q1" in corpus.metadata:
        assert set(corpus.metadata["Q1"]) == {"North", "South"}
    if name == "surveymonkey.csv":
        assert corpus.metadata["How old are you?"].tolist() == list(range(20, 60, 5))


def test_unknown_column_name_does_not_move_the_header():
    with pytest.raises(ValueError, match="no column 'text'"):
        read_corpus(CASES / "tables/tickets.csv", text="text")


@pytest.mark.parametrize("exact_labels", [False, True])
def test_gene_labels_are_not_merged(exact_labels):
    labels = read_corpus(CASES / "tables/genes.csv", label="gene", exact_labels=exact_labels).labels
    assert labels.tolist() == ["TP53", "TP53", "Tp53", "BRCA1", "Brca1", "Brca1"]


def test_unquoted_na_from_r_is_missing():
    corpus = read_corpus(CASES / "tables/r_na.csv", label="party")
    assert corpus.texts.count("") == 3 and set(corpus.labels) == {"red", "blue", None}


@pytest.mark.parametrize("name", ["dmy", "yyyymm", "yyyymmdd", "twitter", "unix", "excel", "forms"])
def test_each_column_of_dates_is_the_same_covariate(name):
    metadata = read_corpus(CASES / "tables/dates.csv").metadata
    if name == "yyyymm":
        metadata["iso"] = metadata["iso"].str[:7]
    (level,), (iso,) = find_levels(metadata, None, name), find_levels(metadata, None, "iso")
    expected = iso.build_design(metadata).toarray()
    np.testing.assert_allclose(
        level.build_design(metadata).toarray(), expected, atol=0.02
    )  # The hours differ.
    np.testing.assert_allclose(level.build_design(metadata[1:2]).toarray(), expected[1:2], atol=0.02)


@pytest.mark.filterwarnings("ignore:excluded the last")
@pytest.mark.parametrize(
    ("name", "error_count", "options", "shape", "tokens"),
    [
        ("dfm.csv", 0, {}, (60, 30), 906),
        ("year.csv", 1, {}, (40, 25), 1979),
        ("crosstab.csv", 0, {}, (5, 4), 300),
        ("featurecounts.txt", 1, {"transpose": True}, (6, 12), 94),
        (
            "final.shared",
            1,
            {},
            (6, 12),
            pd.read_csv(CASES / "counts/final.shared", sep="\t").iloc[:, 3:].sum().sum(),
        ),
        ("rtable.txt.gz", 0, {"transpose": True}, (6, 12), 94),
        ("geo", 0, {}, (6, 12), 94),
        ("geo/GSM0000001_A-matrix.mtx.gz", 0, {}, (6, 12), 94),
        ("unsigned.mtx", 0, {}, (2, 3), 12),
    ],
)
def test_tables_of_counts(read_with_hints, name, error_count, options, shape, tokens):
    corpus = read_with_hints(CASES / "counts" / name, error_count, **options)
    assert (corpus.shape, corpus.counts.sum()) == (shape, tokens)
    assert ("year" in corpus.metadata) == (name == "year.csv")
    if tokens == 94:
        genes = pd.read_csv(CASES / "counts/rtable.txt.gz", sep="\t")
        assert corpus.vocabulary.tolist() == genes.index.tolist()
        np.testing.assert_array_equal(corpus.counts.toarray(), genes.T)


def test_triples(read_with_hints):
    corpus = read_with_hints(CASES / "counts/triples.csv", 1)
    expected = pd.read_csv(CASES / "counts/triples.csv").pivot_table(
        "count", "document", "term", fill_value=0
    )
    assert (corpus.ids.tolist(), corpus.vocabulary.tolist()) == (list(expected.index), list(expected))
    np.testing.assert_array_equal(corpus.counts.toarray(), expected)


@pytest.mark.parametrize(
    ("hint_index", "expected"), [(0, [[0, 3, 0, 1], [0, 0, 2, 5]]), (1, [[3, 0, 1, 0], [0, 2, 5, 0]])]
)
def test_svmlight_that_may_start_at_either_index(read_with_hints, hint_index, expected):
    assert (
        read_with_hints(CASES / "counts/zero_based.svmlight", 1, hint_index).counts.toarray().tolist()
        == expected
    )


@pytest.mark.slow  # Each design width compiles the solver again.
def test_dummy_covariates_match_the_categorical_level():
    counts, design = read_corpus(CASES / "counts/donors.csv"), pd.read_csv(CASES / "counts/donors_design.csv")

    def fit_logits(**options):
        model = jaxtn.TraceNormModel(1.0, tol=1e-4, **options).fit(counts, metadata=design)
        distributions = model.distributions()
        return np.asarray(distributions.left @ distributions.right.T)

    expected = fit_logits(levels="donor")
    for dummies in (["d1", "d2", "d3"], ["d0", "d1", "d3"], ["d0", "d1", "d2", "d3"]):
        assert np.linalg.norm(fit_logits(covariates=dummies) - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.parametrize(
    "row", list(pd.read_csv(CASES / "texts/stop_words.csv").itertuples()), ids=lambda row: row.language
)
def test_stop_words_are_function_words(row, is_explicit):
    actual = set(read_corpus([row.text], stop_words=row.language if is_explicit else "auto").vocabulary)
    assert actual >= set(row.keep.split()) and actual.isdisjoint(row.drop.split())


def test_multilingual_corpus_removes_stop_words_of_each_language():
    actual = set(read_corpus(CASES / "texts/mixed.csv").vocabulary)
    assert actual.isdisjoint(
        ["the", "le", "les", "et", "sont", "dans", "nous", "der", "die", "und", "im", "wir"]
    )
    assert actual >= {"train", "gare", "schule"}


def test_hyphens_at_line_ends():
    a, b, ligatures, soft_hyphens, *_ = list_row_terms(read_corpus(CASES / "texts/hyphens.csv"))
    assert a == b == sorted([*soft_hyphens, "raised"]) and "financial" in ligatures


def test_turkish_case():
    corpus = read_corpus(CASES / "texts/turkish.csv")
    assert list_row_terms(corpus)[0] == list_row_terms(corpus)[1] and {"istanbul", "ankara"} <= set(
        list_row_terms(corpus)[2]
    )
    for query in ("ışık", "IŞIK"):
        assert np.flatnonzero(jaxtn.Searcher("bm25").fit(corpus).scores([query])[0] > 0).tolist() == [0, 1, 2]


def test_arabic_marks():
    plain, vocalized, with_tatweel, _ = list_row_terms(read_corpus(CASES / "texts/arabic.csv"))
    assert plain == vocalized == with_tatweel and "المدرسة" in plain and "في" not in plain


def test_chinese_words(read_with_hints):
    actual = set(read_with_hints(CASES / "texts/chinese.csv").vocabulary)
    assert actual >= {"驾驶员", "图书馆"} and actual.isdisjoint(["驾驶", "驶员", "的", "我们"])


def test_links_entities_and_emoji(read_with_hints):
    assert list_row_terms(read_with_hints(CASES / "texts/links.csv")) == [
        ["buses", "late"],
        [],
        ["café", "open", "sorry"],
    ]
    assert list_row_terms(read_with_hints(CASES / "texts/links.csv", emoji=True))[1] == ["🎉", "👏"]


@pytest.mark.parametrize("name", ["endnote_ris.txt", "with_references.ris"])
def test_ris_records_with_continuation_lines(read_with_hints, name):
    lines = (CASES / "tables" / name).read_text("utf-8-sig").splitlines()
    titles, abstracts = ([line[6:] for line in lines if line.startswith(tag)] for tag in ("TI  -", "AB  -"))
    corpus = read_with_hints(CASES / "tables" / name)
    assert corpus.texts == [f"{title}\n{text}" for title, text in zip(titles, abstracts, strict=True)]
    assert corpus.metadata["PY"].tolist() == list(range(2010, 2016))


@pytest.mark.filterwarnings("error")
def test_long_column_name(read_with_hints):
    path = CASES / "tables/long_header.csv"
    assert read_with_hints(path).texts == pd.read_csv(path)["Abstract"].tolist()


def test_gensim_dictionary_file():
    corpus = read_corpus(CASES / "counts/gensim_corpus.mm", vocabulary=CASES / "counts/gensim_dictionary.txt")
    assert corpus.shape == (6, 21)
    assert corpus.vocabulary[:4].tolist() == ["driver", "train", "bus", "ticket"]


@pytest.mark.parametrize(
    ("id_name", "lineage_name", "error_count"),
    [("#OTU ID", "taxonomy", 1), ("", "Lineage", 1), ("ASV_ID", "classification", 2)],
)
def test_taxonomy_is_not_text(read_with_hints, tmp_path, id_name, lineage_name, error_count):
    content = (CASES / "counts/taxonomy.tsv").read_text()
    (path := tmp_path / "a.tsv").write_text(
        content.replace("#OTU ID", id_name).replace("taxonomy", lineage_name)
    )
    expected = pd.read_csv(path, sep="\t", skiprows=1, index_col=0).drop(columns=lineage_name)
    with pytest.raises(ValueError, match="--transpose" if error_count == 1 else "--format counts"):
        read_corpus(path)
    corpus = read_with_hints(path, transpose=True)
    assert (corpus.ids.tolist(), corpus.vocabulary.tolist()) == (list(expected), list(expected.index))
    np.testing.assert_array_equal(corpus.counts.toarray(), expected.T)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_few_large_counts(transpose):
    table = pd.read_csv(path := CASES / "counts/spiky_counts.csv", index_col="doc").drop(columns="group")
    corpus = read_corpus(table.T, transpose=True) if transpose else read_corpus(path)
    np.testing.assert_array_equal(corpus.counts.toarray(), table)
