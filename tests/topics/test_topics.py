import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxtn
from jaxtn.report.topics import plot_prevalence
from tests.oracles import SUBJECTS


@pytest.fixture(scope="module")
def topics(post_model):
    return post_model.topics(3)


def identify_subjects(topics):
    return [
        next(name for name, words in SUBJECTS.items() if set(terms) <= set(words.split()))
        for terms in topics.top_terms(10)
    ]


def test_planted_subjects_are_recovered_with_consistent_numbers(topics, post_corpus):
    documents, corpus = topics.documents(post_corpus), post_corpus
    names, nonempty_mask = np.array(identify_subjects(topics)), documents.has_terms
    assert sorted(names) == sorted(SUBJECTS) and topics.diversity() == 1
    assert (names[documents.shares.argmax(axis=1)] == corpus.labels)[nonempty_mask].all()
    assert_allclose(documents.shares.sum(axis=1), 1)
    assert_allclose(documents.shares[7], topics.prevalence)
    assert_allclose(documents.prevalence()["prevalence"], topics.prevalence)
    assert (np.diff(topics.prevalence) <= 0).all()
    assert_allclose(topics.shares(corpus.texts), topics.shares())
    assert documents.table()["main_topic"].isna().tolist() == (~nonempty_mask).tolist()
    for row in documents.passages(2, 80).itertuples():
        assert row.passage == corpus.texts[row.row][row.start : row.end] and 0 < len(row.passage) <= 80
        assert corpus.labels[row.row] == names[row.topic] and row.id == corpus.ids[row.row]


def test_prevalence_matches_groups_and_plot(topics, post_corpus):
    documents, sky = topics.documents(post_corpus), identify_subjects(topics).index("sky")
    by_group = documents.prevalence("GROUP").query(f"topic == {sky}").set_index("group")
    assert by_group.loc["sky", "low"] > 0.8 > 0.2 > by_group.loc["pets", "high"]
    by_year = documents.prevalence(over="date", period="year", cluster=False).query(f"topic == {sky}")
    assert by_year["period"].dt.year.tolist() == [2019, 2020] and by_year["prevalence"].diff().iloc[1] > 0.6
    plot_prevalence(axis := Figure().subplots(), documents.prevalence(), topics.labels)
    assert_allclose([bar.get_width() for bar in axis.patches], topics.prevalence)
    assert [label.get_text() for label in axis.get_yticklabels()] == topics.labels


def test_shares_are_token_proportions(topics):
    order = [identify_subjects(topics).index(name) for name in ("pets", "money", "sky")]
    text = " ".join([SUBJECTS["pets"]] * 6 + [SUBJECTS["money"]] * 3 + [SUBJECTS["sky"]])
    assert_allclose(topics.shares([text])[0, order], [0.6, 0.3, 0.1], atol=0.05)
    assert_allclose(topics.shares([text, "cat"])[0], topics.shares([text])[0], atol=1e-6)


def test_probabilities_and_shares_reconstruct_counts(topics, post_corpus):
    counts = post_corpus.counts
    assert_allclose(topics.probabilities.sum(axis=1), 1)
    assert_allclose(
        counts.sum(axis=1) @ topics.shares() @ topics.probabilities, counts.sum(axis=0), rtol=0.03
    )
    topic_counts = [topics.topic_counts(post_corpus, topic).toarray() for topic in range(3)]
    assert_allclose(sum(topic_counts), counts.toarray(), atol=1e-4)
    assert_allclose(topic_counts[1].sum(axis=1), topics.shares()[:, 1] * counts.sum(axis=1), atol=1e-3)


def test_terms_are_ranked_by_probability_lift_and_frex(topics, post_corpus):
    beta, totals = topics.probabilities.astype(float), post_corpus.counts.sum(axis=0)
    exclusivity = beta / beta.sum(axis=0)
    for shares, total in zip(exclusivity.T, totals, strict=True):  # As in stm's js.estimate.
        shrinkage = min(np.sum(shares * (1 - shares) / (total - 1)) / np.sum((shares - 1 / 3) ** 2), 1)
        shares += shrinkage * (1 / 3 - shares)
    frex = 1 / sum(0.5 / (stats.rankdata(values, axis=1) / len(totals)) for values in (beta, exclusivity))
    for by, scores in {"probability": beta, "lift": beta / totals * totals.sum(), "frex": frex}.items():
        actual = np.take_along_axis(scores, topics.top_columns(5, by), axis=1)
        assert_allclose(actual, -np.sort(-scores)[:, :5], rtol=1e-3)
        assert_allclose(topics.term_table(5, by)["weight"], actual.ravel(), rtol=1e-3)
    with pytest.raises(ValueError, match="frex or lift, not 'score'"):
        topics.top_terms(by="score")


def test_correlations_exclude_empty_documents(topics, post_corpus):
    table = topics.documents(post_corpus).correlations()
    assert list(table) == ["topic", "name", "topic_0", "topic_1", "topic_2"]
    assert_allclose(table.iloc[:, 2:], np.corrcoef(np.delete(topics.shares(), 7, axis=0).T))


def test_out_of_vocabulary_words_are_unexplained(topics):
    actual = topics.unexplained(
        ["cat dog paw fur vet leash", "cat dog flour sugar butter eggs", "flour sugar", ""]
    )
    assert_allclose(actual, [0, 4 / 6, 1, np.nan], atol=0.05)
    table = pd.DataFrame([[0] * 36 + [5]], columns=[*topics.vocabulary, "flour"]).assign(cat=5)
    assert_allclose(topics.unexplained(table), 0.5, atol=0.05)


def test_topics_are_invariant_to_row_and_column_order(topics, post_corpus):
    columns = np.random.default_rng(0).permutation(post_corpus.shape[1])
    shuffled = jaxtn.Corpus(post_corpus.counts[::-1][:, columns], post_corpus.vocabulary[columns])
    other = jaxtn.TraceNormModel(1.0).fit(shuffled).topics(3)
    assert other.top_terms() == topics.top_terms()
    assert_allclose(other.stability, topics.stability)


def test_shares_do_not_depend_on_metadata(topics, post_corpus):
    with_labels = jaxtn.TraceNormModel(1.0, levels="group").fit(post_corpus).topics(3)
    assert_allclose(with_labels.probabilities, topics.probabilities, atol=1e-6)
    wrong_metadata = {"group": post_corpus.labels[::-1]}
    assert_allclose(with_labels.shares(post_corpus, wrong_metadata), topics.shares(), atol=1e-5)


def test_topics_are_invariant_to_scale_of_fractional_counts(post_model, post_corpus):
    small, tiny = (post_model.topics(3, corpus=post_corpus.counts * scale) for scale in (0.1, 1e-4))
    assert sorted(identify_subjects(tiny)) == sorted(SUBJECTS)
    assert_allclose(tiny.probabilities, small.probabilities, atol=0.005)


def test_topic_count_is_honored_or_validated(post_model):
    assert_array_equal(post_model.topics(1).shares(), 1)
    with pytest.warns(UserWarning, match="supports only"):
        padded_topics = post_model.topics(60)
    assert np.shape(padded_topics.top_terms(4)) == (
        60,
        4,
    ) and padded_topics.prevalence.sum() == pytest.approx(1)
    assert_allclose(padded_topics.probabilities.sum(axis=1), 1)
    assert not padded_topics.shares()[:, padded_topics.n_found :].any()
    with pytest.raises(ValueError, match="number of topics"):
        post_model.topics(0)


def test_loaded_model_requires_corpus(topics, post_model, post_corpus, tmp_path):
    post_model.save(tmp_path / "full.jaxtn")
    loaded = jaxtn.load(tmp_path / "full.jaxtn")
    assert_allclose(loaded.topics(3, corpus=post_corpus).probabilities, topics.probabilities)
    for call in (lambda: loaded.topics(3), lambda: loaded.compare_topics([3])):
        with pytest.raises(ValueError, match="corpus="):
            call()

    post_model.save(tmp_path / "shared.jaxtn", documents=False)
    shared = jaxtn.load(tmp_path / "shared.jaxtn")
    assert identify_subjects(shared.topics(3, corpus=post_corpus)) == identify_subjects(topics)
    with pytest.raises(ValueError, match="corpus="):
        shared.topics(3)


def test_auto_strength_with_rank_zero_triggers_refit(post_corpus):
    model = jaxtn.TraceNormModel(50.0).fit(post_corpus)
    with pytest.warns(UserWarning, match="supports only 1"):
        model.topics(3)
    assert model.rank_ == 0
    assert sorted(identify_subjects(model.set_params(strength="auto").topics(3))) == sorted(SUBJECTS)


def test_version_1_model_gives_topics(request, post_corpus):
    old = jaxtn.load(request.config.rootpath / "tests/fixtures/version_1/TraceNormModel.jaxtn")
    assert sorted(identify_subjects(old.topics(3, corpus=post_corpus))) == sorted(SUBJECTS)


@pytest.mark.slow  # The training split has 96 rows, a shape that no other test compiles.
def test_compare_topics_favors_true_topic_count(post_model):
    table = post_model.compare_topics([2, 3, 9]).set_index("topics")
    assert table.loc[3, "perplexity"] < 0.9 * table.loc[2, "perplexity"]
    assert table.loc[3, "perplexity"] < table.loc[9, "perplexity"]
    assert table["exclusivity"].idxmax() != 9 and table["coherence"].idxmax() == 3
    assert table.loc[3, "least_stability"] > 0.95 and table.loc[9, "stability"] < 0.8


def test_pyldavis_accepts_export(topics, post_corpus):
    pyldavis = pytest.importorskip("pyLDAvis")
    prepared = pyldavis.prepare(**topics.to_pyldavis(post_corpus), n_jobs=1, lambda_step=0.5)
    lengths = post_corpus.counts.sum(axis=1)
    assert_allclose(prepared.topic_coordinates["Freq"], 100 * lengths @ topics.shares() / lengths.sum())
    for number, subject in enumerate(identify_subjects(topics)):
        assert set(prepared.sorted_terms(number)["Term"][:10]) <= set(SUBJECTS[subject].split())
    assert "mdsDat" in pyldavis.prepared_data_to_html(prepared)


def test_export_writes_tidy_tables_and_preserves_other_files(topics, post_corpus, tmp_path):
    for _ in range(2):
        topics.rename({1: "=Named"}).export(tmp_path / "tidy", post_corpus)
    beta, gamma, rows = (
        pd.read_csv(tmp_path / f"tidy/{name}.csv", dtype={"document": str})
        for name in ("beta", "gamma", "documents")
    )
    assert_allclose(
        beta.pivot(index="topic", columns="term", values="beta")[topics.vocabulary], topics.probabilities
    )
    assert_allclose(gamma.pivot(index="document", columns="topic", values="gamma"), topics.shares())
    assert set(gamma.query("topic == 1")["name"]) == {"'=Named"}
    assert rows["group"].tolist() == post_corpus.labels.tolist()
    assert list(rows) == ["document", "source", "length", "unexplained", "group"]
    topics.export(tmp_path / "tidy", post_corpus, keep="mix")
    assert list(pd.read_csv(tmp_path / "tidy/documents.csv"))[4:] == ["group", "mix"]
    (tmp_path / "documents.csv").write_text("id,text\n1,mine\n")
    with pytest.raises(FileExistsError, match="not a previous export"):
        topics.export(tmp_path, post_corpus)
