import io

import pandas as pd
from matplotlib import rc_context

from jaxtn import KatzModel
from jaxtn.report.katz import draw_katz_figure


def test_figure_plots_counts_and_renders_terms_as_plain_text():
    term = r"$\nonsense{$"
    counts = pd.DataFrame({term: [0, 4, 0, 2], "plain": [1, 1, 0, 1]})
    model = KatzModel().fit(counts)
    burstiest = model.burstiest()
    figure = draw_katz_figure(burstiest, {term: model.count_table(counts, term)}, "residual_idf")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(stream := io.StringIO(), format="svg")
    assert stream.getvalue().count(f">{term}<") == 2
    ranking, histogram = figure.axes
    assert [bar.get_width() for bar in ranking.patches] == list(burstiest["residual_idf"])
    assert [bar.get_height() for bar in histogram.patches] == [2, 0, 1, 0, 1, 0]
    assert [line.get_label() for line in histogram.lines] == ["Poisson", "negative binomial", "G''"]
