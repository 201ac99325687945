import numpy as np
import pytest
from numpy.testing import assert_allclose


def sample_counts(rng, n_authors, rate_ratio=1.0):
    """Sample counts with author-specific rates. Odd authors use term 4 `rate_ratio` times as often."""
    author = np.repeat(np.arange(n_authors), 6)
    rates = rng.gamma(8, size=(n_authors, 30)) / np.arange(1, 31)
    rates[1::2, 4] *= rate_ratio
    rates /= rates.sum(axis=1, keepdims=True)
    return rng.multinomial(rng.integers(5, 60, len(author)), rates[author]), author


def test_planted_term_ranks_first_with_correct_rates(make_documents):
    counts, author = sample_counts(np.random.default_rng(0), 40, rate_ratio=3)
    odd = author % 2 == 1
    documents = make_documents(np.ones((len(author), 1)), {"odd": odd, "author": author}, counts=counts)
    with pytest.warns(UserWarning, match="clustered by 'author'"):
        table = documents.wording(topic=0, by="odd")
    first = table[table["group"]].iloc[0]
    assert first["term"] == 4 and first["low"] > 0 and first["p_adjusted"] < 0.01
    rates = [counts[mask, 4].sum() / counts[mask].sum() for mask in (odd, ~odd)]
    assert_allclose(first[["rate", "rate_elsewhere", "estimate"]].tolist(), [*rates, rates[0] - rates[1]])
    assert table[~table["group"]].iloc[-1]["term"] == 4


def test_reliable_terms_are_sorted_by_size_of_difference(make_documents):
    rows = np.arange(200)
    group = rows % 2
    # The differences are small and certain; larger and significant; and largest, but from three documents.
    counts = np.column_stack(
        [100 + 10 * group, 50 * (rows // 2 % 7) + 100 * group, 5_000 * group * (rows < 6)]
    )
    counts = np.column_stack([10_000 - counts.sum(axis=1), counts])
    table = make_documents(np.ones((200, 1)), counts=counts).wording(0, group).query("group == 1")
    rows = table.set_index("term")
    assert rows["p"][1] < rows["p"][2] and rows["estimate"][3] > rows["estimate"][2]
    assert table["term"][:3].tolist() == [2, 1, 3]


def test_author_effects_are_not_attributed_to_groups(make_documents):
    rng, p_values = np.random.default_rng(1), []
    for _ in range(40):
        counts, author = sample_counts(rng, 14)
        p_values.append(
            make_documents(np.ones((len(author), 1)), counts=counts).wording(0, author % 2, author)["p"]
        )
    assert 0.02 <= np.mean(np.array(p_values) < 0.05) <= 0.07


def test_single_group_raises(make_documents):
    with pytest.raises(ValueError, match="must have 2 to 200 groups"):
        make_documents(np.ones((4, 1))).wording(0, ["a"] * 4)
