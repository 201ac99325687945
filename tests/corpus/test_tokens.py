import re
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from jaxtn.corpus import Encoder, Tokenizer, read_corpus


def list_terms(text, **options):
    return [span.term for span in read_corpus([text], **options).encoder.spans(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Cat's 2 COVID19 tests—don’t snake_case x", ["cat", "covid19", "tests", "snake", "case"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        (unicodedata.normalize("NFD", "Café ﬁsh İzmir"), ["café", "fish", "izmir"]),
        ("猫 喜欢 鱼 물", ["猫", "喜欢", "鱼", "물"]),
        ("猫吃鱼", ["猫", "吃", "鱼"]),
        ("コンピューター科学", ["コンピューター", "科学"]),
        ("นักเรียนไปโรงเรียนและดื่มน้ำ", ["นักเรียน", "โรงเรียน", "ดื่ม", "น้ำ"]),
        ("学生は図書館で本を読みます。東京大学。", ["学生", "図書館", "本", "読み", "東京", "大学"]),
        ("שָׁלוֹם שלום", ["שלום", "שלום"]),
        (
            "bit.ly/x1 ann@mail.example.org Amazon.com asp.net example.com news",
            ["amazon", "asp", "net", "news"],
        ),
        ('R&D; &amp;eacute;t&#233; &lt;P&gt;<span\nclass="x">tea</span>', ["été", "tea"]),
        ("l'eau O'Brien hy\u00adphen", ["eau", "o'brien", "hyphen"]),
        ("good<br />film &amp; https://example.org/a?b=c cast <vector>", ["good", "film", "cast", "vector"]),
    ],
)
def test_words_of_each_script(text, expected):
    assert list_terms(text) == expected


def test_options():
    text = "The runners were running in 1984"
    assert list_terms(text, stem="en") == ["runner", "run"]
    assert list_terms(text, stop_words=None, numbers=True, min_length=4) == [
        "runners",
        "were",
        "running",
        "1984",
    ]
    assert list_terms(text, stop_words=["RUNNERS", "were"], ngrams=2)[3:] == ["running in"]


def test_stop_words_follow_the_language_of_the_texts():
    text = "Der Hund und die Katze sind in dem Garten, aber das Kind ist mit den Hunden im Haus."
    assert list_terms(text, stem=True) == ["hund", "katz", "gart", "kind", "hund", "haus"]
    assert "der" in list_terms(text, stop_words="english")


def test_stop_words_from_a_language_and_a_file(tmp_path):
    (tmp_path / "mine.txt").write_text("\ufeffCats\r\nmice\n", encoding="utf-8")
    assert list_terms("the cats chase mice", stop_words=f"English,{tmp_path / 'mine.txt'}") == ["chase"]


@pytest.mark.parametrize("option", [{"stop_words": "klingon"}, {"stem": "klingon"}, {"tokenizer": "klingon"}])
def test_unknown_option_values_raise(option):
    with pytest.raises(ValueError, match="klingon"):
        read_corpus(["some words"], **option)


def test_custom_tokens_are_unchanged():
    corpus = read_corpus([["New York", "the", "x"], [], ["x", "x"]])
    assert corpus.vocabulary.tolist() == ["New York", "the", "x"]
    assert corpus.encoder.encode([["New York", "y"]]).toarray().tolist() == [[1, 0, 0]]
    custom = read_corpus(["a|b c|a"], tokenizer=lambda text: text.split("|"))
    assert custom.counts.toarray().tolist() == [[2, 1]]
    assert custom.encoder.spans("a|b c") == [("a", 0, 1), ("b c", 2, 5)]


def test_counts_match_count_vectorizer():
    rng = np.random.default_rng(0)
    words = ["Apple", "pear,", "the", "plum.", "of", "fig-tree", "naïve", "a"]
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(0, 30, 40)]

    def extract_phrases(text):
        runs = [re.findall(r"\w+", run) for run in re.split(r"[,.]|\b(?:the|of|a)\b", text.lower())]
        return [
            " ".join(run[start : start + n])
            for run in runs
            for n in (1, 2, 3)
            for start in range(len(run) - n + 1)
        ]

    oracle = CountVectorizer(analyzer=extract_phrases, min_df=2, max_df=0.8)
    expected = oracle.fit_transform(texts)
    corpus = read_corpus(texts, ngrams=3, min_df=2, max_df=0.8)
    assert corpus.vocabulary.tolist() == oracle.get_feature_names_out().tolist()
    np.testing.assert_array_equal(corpus.counts.toarray(), expected.toarray())


def test_words_with_common_prefixes_stay_distinct_across_batches():
    rng = np.random.default_rng(0)
    words = [letter * length for letter in "aé" for length in range(2, 20)]
    texts = [" ".join(rng.choice(words, size)) for size in rng.integers(0, 600, 150)]
    expected = CountVectorizer().fit_transform(texts)
    assert (read_corpus(texts, stop_words=None, min_df=1).counts != expected).nnz == 0


@settings(max_examples=150)
@given(
    st.lists(
        st.text("aBs1 .'’_\n\u0301\u00adéΣİ猫鱼カーのก\u0e49\ud800<p>-&;/I👏—", max_size=25), max_size=4
    ),
    st.integers(1, 3),
    st.sampled_from(
        [
            {},
            {"version": 1},
            {"emoji": True, "languages": ("turkish", "japanese")},
            {"stop_words": frozenset({"a b", "s.a", "é"}), "min_length": 1},
            {
                "stop_words": frozenset("abs"),
                "stop_lists": (frozenset("a"), frozenset("bs")),
                "min_length": 1,
            },
        ]
    ),
)
def test_fast_counts_agree_with_spans(texts, ngrams, overrides):
    tokenizer = Tokenizer(**{"stop_words": frozenset({"ab"}), "ngrams": ngrams} | overrides)
    expected = [Counter(span.term for span in tokenizer.spans(text)) for text in texts]
    vocabulary = sorted(set().union(*expected))
    counts, unknown = Encoder(tokenizer, np.array(vocabulary[1:], object)).encode_with_unknown(texts)
    assert counts.toarray().tolist() == [[row[term] for term in vocabulary[1:]] for row in expected]
    assert unknown.tolist() == [row[vocabulary[0]] if vocabulary else 0 for row in expected]


def test_spans_point_into_the_original_text():
    text = "İstanbul’s <b>Running</b> cafe\u0301s"
    spans = Tokenizer(stem="english").spans(text)
    assert [text[start:end] for _, start, end in spans] == ["İstanbul’s", "Running", "cafe\u0301s"]
    text = "caf&eacute; www.a.org/b govern-\nment na&iuml;ve"
    assert [text[start:end] for _, start, end in Tokenizer().spans(text)] == [
        "caf&eacute;",
        "govern-\nment",
        "na&iuml;ve",
    ]


def test_phrases_stay_within_a_clause_and_skip_no_word():
    text = "Mr. Speaker, Mr. Bush: God bless America. Thank friends of health care — long-term\ncosts\nDay"
    actual = [term for term in read_corpus([text], ngrams=2).vocabulary if " " in term]
    assert actual == ["bless america", "god bless", "health care", "long term", "term costs", "thank friends"]


def test_line_end_hyphen_is_kept_in_compounds():
    texts = ["a long-\nterm plan for sun-\r\nlight", "long days, the term, sun, light and sunlight"]
    corpus = read_corpus(texts)
    assert [span.term for span in corpus.encoder.spans(texts[0])] == ["long", "term", "plan", "sunlight"]
    assert corpus.counts.sum(axis=1).tolist() == [4, 6]
