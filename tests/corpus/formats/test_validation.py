"""Ambiguous files: each gives the expected result directly, or after applying its errors' hints."""

import textwrap

import numpy as np
import pandas as pd
import pytest

from jaxtn.corpus import read_corpus, read_like

TERMS = ["oak", "ash", "elm", "fir", "yew", "bay", "fig", "box"]
IDS = [f"d{row}" for row in range(12)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(3, (12, 8)), IDS, TERMS)
NAMED_COUNTS = COUNTS.rename_axis("doc")
TRIPLES = NAMED_COUNTS.stack().rename_axis(["doc", "word"]).rename("n").loc[lambda n: n > 0].reset_index()
TEXTS = [f"the {term} trees grow tall here" for term in TERMS]


def prepend_columns(**columns):
    return pd.concat([pd.DataFrame(columns, NAMED_COUNTS.index), NAMED_COUNTS], axis=1).to_csv()


def build_file(header, template):
    return (
        header
        + "\n"
        + "\n".join(template.format(n=n, age=20 + 3 * n, text=text) for n, text in enumerate(TEXTS))
    )


COUNT_TABLES = {
    "pandas-index.csv": (NAMED_COUNTS.reset_index().to_csv(), 0),
    "r-table.txt": (COUNTS.to_csv(sep=" ", index_label=False, quoting=2), 0),
    "r-table.csv": (COUNTS.to_csv(index_label=False), 0),
    "qiime.tsv": ("# Constructed from biom file\n" + COUNTS.T.to_csv(sep="\t", index_label="#OTU ID"), 1),
    "running.csv": (NAMED_COUNTS.assign(seq=range(12)).to_csv(), 1),
    "shuffled.csv": (NAMED_COUNTS.assign(seq=np.arange(12) * 5 % 12).to_csv(), 1),
    "lost-reads.tsv": (
        COUNTS.assign(__no_feature=range(500, 620, 10)).T.to_csv(sep="\t", index_label="gene"),
        2,
    ),
    "constant.csv": (NAMED_COUNTS.assign(k=8).to_csv(), 1),
    "sum.csv": (NAMED_COUNTS.assign(ntok=COUNTS.sum(axis=1)).to_csv(), 1),
    "two-large.csv": (prepend_columns(elevation=[900, 700, 800] * 4, area=[850, 750] * 6), 1),
    "fraction.csv": (prepend_columns(ph=[6.5, 7.1] * 6), 1),
    "class.csv": (NAMED_COUNTS.assign(label=[0, 1] * 6).to_csv(), 1),
    "code.csv": (prepend_columns(wave=[1, 2] * 6, site=["n", "s"] * 6), 1),
    "margin-first.csv": (pd.concat([COUNTS.sum().to_frame("Total").T, COUNTS]).to_csv(), 0),
    "margin-gesamt.csv": (pd.concat([COUNTS, COUNTS.sum().to_frame("Gesamt").T]).to_csv(), 1),
    "blanks.csv": (NAMED_COUNTS.replace(0, np.nan).to_csv(), 1),
    "tidy.csv": (TRIPLES.to_csv(index=False), 1),
    "tidy-by-term.csv": (TRIPLES.sort_values("word")[["word", "doc", "n"]].to_csv(index=False), 1),
    "tidy-unnamed.tsv": (TRIPLES.set_axis(["i", "j", "x"], axis=1).to_csv(sep="\t"), 1),
    "tidy-tfidf.jsonl": (
        TRIPLES.assign(tf=TRIPLES["n"] / 7, book="x").to_json(orient="records", lines=True),
        1,
    ),
    "tokens.csv": (TRIPLES.loc[TRIPLES.index.repeat(TRIPLES["n"]), ["doc", "word"]].to_csv(index=False), 1),
}


@pytest.mark.filterwarnings("ignore:excluded the")
@pytest.mark.parametrize("name", COUNT_TABLES)
def test_non_count_rows_and_columns_are_excluded(read_with_hints, tmp_path, name):
    content, error_count = COUNT_TABLES[name]
    (tmp_path / name).write_text(content)
    corpus = read_with_hints(tmp_path / name, error_count)
    actual = pd.DataFrame(corpus.counts.toarray(), corpus.ids, corpus.vocabulary)
    assert actual.shape == COUNTS.shape and (actual.loc[IDS, TERMS] == COUNTS).all(axis=None)


@pytest.mark.parametrize(
    ("content", "hint_index", "shape"),
    [
        (NAMED_COUNTS.assign(k=8).to_csv(), 1, (12, 9)),
        (COUNT_TABLES["margin-gesamt.csv"][0], 1, (13, 8)),
        (COUNTS.to_csv(header=False), 1, (12, 8)),
        (COUNTS.set_axis(range(2011, 2019), axis=1).to_csv(index=False), 0, (12, 8)),
        (build_file("age,text\nunknown,my oak is old", "{age},{text}"), 1, (9, 12)),
        ("name;cat;dog\na;1.234;2\nb;1;3\n", 0, (2, 2)),
    ],
    ids=["term", "row", "no-header", "header-of-years", "first-row", "thousands"],
)
def test_every_ambiguity_has_an_override(read_with_hints, tmp_path, content, hint_index, shape):
    (tmp_path / "a.csv").write_text(content)
    assert read_with_hints(tmp_path / "a.csv", 1, hint_index).shape == shape


def test_known_terms_resolve_ambiguous_columns():
    new = read_like(NAMED_COUNTS.assign(year=2020, oak=5), np.array(TERMS, object), None)
    assert new.counts.sum() == COUNTS.assign(oak=5).sum().sum() and list(new.metadata) == ["year"]


TEXT_TABLES = {
    "labels-below-codes.csv": (
        build_file("v1,v2,v3\nRespondent,Age in years,Your view", "r{n},{age},{text}"),
        1,
    ),
    "questions.csv": (build_file("Q1,Q2\nWhere do you live?,What grows there?", "North,{text}"), 1),
    "two-more-headers.csv": (
        build_file("id,age,text\nId,Your age,Your view\nkey,integer,string", "r{n},{age},{text}"),
        2,
    ),
    "matrix-question.csv": (
        build_file("Respondent,Rate us,,,Why?\n,Speed,Price,Care,Open", "r{n},ok,ok,bad,{text}"),
        1,
    ),
    "units.csv": (build_file("text,height\n,(m)", "{text},{age}"), 0),
    "trailing-tabs.txt": (build_file("PT\tAB\tPY", "J\t{text}\t2020\t"), 0),
    "unknown.suffix": (build_file("id|text", "r{n}|{text}"), 0),
    "value-says-text.csv": (build_file("n,kind,notes", "T{n},comment,{text}"), 0),
    "stray-quote.csv": (build_file("id,text", 'r{n},"{text}" '), 1),
}


@pytest.mark.filterwarnings("ignore:skipped line")
@pytest.mark.parametrize("name", TEXT_TABLES)
def test_extra_header_rows_are_excluded(read_with_hints, tmp_path, name):
    content, error_count = TEXT_TABLES[name]
    (tmp_path / name).write_text(content)
    assert [text.strip('" ') for text in read_with_hints(tmp_path / name, error_count).texts] == TEXTS


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (build_file('Made by "X, 2020\na;b\nn:text', "{n}:{text}"), {"header": 3, "delimiter": ":"}),
        (build_file("n,text", "{n},'{text}'") + "\n9,Source: a survey", {"quote": "'", "skip_rows": "10-99"}),
        (build_file("text,long", "{text},{text} {text}"), {"ignore": "long"}),
        (build_file("n,a", "{n},{text}").partition("\n")[2], {"header": "none"}),
    ],
)
def test_layout_options(read_with_hints, tmp_path, content, options):
    (tmp_path / "a.csv").write_text(content)
    assert read_with_hints(tmp_path / "a.csv", **options).texts == TEXTS


def test_missing_values(tmp_path):
    (tmp_path / "a.csv").write_text('"text","kind"\n"NA",NULL\n"a,NA,""NA"",b","NA"\n\\N,"-9"\n')
    corpus = read_corpus(tmp_path / "a.csv", label="kind", missing="-9")
    assert (corpus.texts, corpus.labels.tolist()) == (["NA", 'a,NA,"NA",b', ""], [None, "NA", None])


@pytest.mark.parametrize(
    "record",
    [
        "%0 Journal Article\n%T {text}\n%K oak\nash\nelm\nfir\nyew\nbay\n%X {text}\n",
        "PMID- {n}\nTI  - {text}\nAB  - {text}\n      {text}\n",
        "@article{{k{n},\n  title = {{{text}}},\n  author = {{Lee}},\n  year = {{2020}}\n}}\n",
        "From: a{n}\nSubject: trees\nDate: today\n{text}\n",
        "{n}\n00:00:0{n},000 --> 00:00:09,000\n{text}\n",
        "<doc>\n<p>{text}</p>\n</doc>",
    ],
    ids=["endnote", "medline", "bibtex", "mail", "subtitles", "xml"],
)
def test_tagged_records_require_explicit_lines_format(read_with_hints, tmp_path, record):
    (path := tmp_path / "a.txt").write_text(content := build_file("", record).strip())
    assert len(read_with_hints(path, 1, -1)) == len(content.split("\n"))


def test_wrapped_prose_is_read_by_the_paragraph(read_with_hints, tmp_path):
    paragraphs = [textwrap.fill(f"Some {text}. " * 12, 60) for text in TEXTS]
    (tmp_path / "book.txt").write_text("\n\n".join(paragraphs))
    assert read_with_hints(tmp_path / "book.txt", 1).texts == paragraphs


def test_inapplicable_option_raises():
    with pytest.raises(ValueError, match=r"--skip-rows .* does not apply"):
        read_corpus(NAMED_COUNTS, skip_rows=2)
    with pytest.raises(ValueError, match="no column 'oka'"):
        read_corpus(NAMED_COUNTS, ignore="oka")
