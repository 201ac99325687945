import base64
import codecs
import io
import json
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import jaxtn
from jaxtn.report import page as report_page
from jaxtn.report import write_report
from tests.oracles import posts

MARKUP = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
GROUPS = [f"\u0433\u0440\u0443\u043f\u043f\u0430{number:02}" for number in range(18)]
SUFFIX_ROWS = [3, 50, 51, 90, 119]  # These texts end with a word that is beyond the preview.


@pytest.fixture(scope="module")
def report_directory(cli, tmp_path_factory):
    """A report on posts whose texts, ids and groups look like markup and formulas, with private columns."""
    path, table = tmp_path_factory.mktemp("private-directory"), posts(0)
    table["body"] = f"={MARKUP} " + table["body"] + " and so" * 40
    table.loc[SUFFIX_ROWS, "body"] += " Policies."
    table["id"], table["group"] = "=" + table["id"], f"$x^$ {MARKUP}" + table["group"]
    table = table.assign(
        email=[f"person{row}@example.org" for row in range(120)], ward=np.resize(GROUPS, 120)
    )
    table.to_csv(path / "posts.csv", index=False)
    (path / "stop.txt").write_text("zzz\n")
    input_options = "--text", "body", "--label", "group", "--stem", "english"
    input_options += "--stop-words", f"english,{path / 'stop.txt'}"
    options = "--by", "ward", "--over", "date", "-k", 3, "--title", MARKUP, "--tables", path / "tables"
    output_options = "--save", path / "model.jaxtn", "--out", path / "report.html"
    result = cli("report", path / "posts.csv", *input_options, *options, *output_options)
    assert result.status == 0 and "contains quoted passages" in result.err, result.err
    return path


@pytest.fixture
def run_report(cli, report_directory, tmp_path):
    """Write another report from the saved model."""
    arguments = report_directory / "posts.csv", "--text", "body", "--model", report_directory / "model.jaxtn"
    arguments += "-k", 3, "--no-stability"
    return lambda *options: cli("report", *arguments, "--out", tmp_path / "report.html", *options)


def decode_page(path):
    """Return the page's CSV downloads, and its text followed by its decoded data URLs."""
    page = path.read_text("utf-8")
    files = {
        name: base64.b64decode(data) for name, data in re.findall(r'"(\w+\.csv)" href="[^,]*,([^"]*)"', page)
    }
    return files, page + "".join(
        base64.b64decode(data).decode() for data in re.findall('base64,([^"]*)"', page)
    )


def test_page_contains_only_named_columns_and_no_local_path(report_directory):
    files, all_text = decode_page(report_directory / "report.html")
    all_text += "".join(path.read_text("utf-8") for path in (report_directory / "tables").iterdir())
    assert not re.search(
        f"example.org|email|{report_directory.name}|{report_directory.parent.name}", all_text
    )
    assert "--stop-words english,stop.txt" in all_text and "the columns group, ward and date" in all_text
    assert all(content.startswith(codecs.BOM_UTF8) for content in files.values())
    shares = pd.read_csv(io.BytesIO(files["shares.csv"]))
    assert shares.columns[0] == "id" and list(shares)[-4:] == ["unexplained", "group", "ward", "date"]


def test_no_text_omits_texts_and_ids(run_report, report_directory, tmp_path):
    result = run_report("--no-text", "--keep", "mix")
    files, all_text = decode_page(tmp_path / "report.html")
    assert all("contains no text and no ids" in text for text in (result.err, all_text))
    assert not any(" ".join(text.split()[:5]) in all_text for text in posts(0)["body"])
    assert "=007" not in all_text and "passages.csv" not in files and "<blockquote>" not in all_text
    data = json.loads(re.search('type="application/json">(.*?)</script>', all_text)[1])
    assert data["index"] is None and data["texts"] is None
    assert pd.read_csv(io.BytesIO(files["shares.csv"]))["mix"].tolist() == pytest.approx(
        posts(0)["mix"], abs=1e-6
    )


def test_tables_keep_every_row_and_escape_formulas(report_directory):
    tables = {path.stem: pd.read_csv(path, dtype=str) for path in (report_directory / "tables").iterdir()}
    assert {"topics", "map", "clusters", "path", "history", "settings", "trend", "groups"} <= set(tables)
    assert tables["shares"]["id"].tolist() == [f"'={row:03}" for row in range(120)]
    assert not any(table.stack().str.startswith("=").any() for table in tables.values())
    assert {"jaxtn", "jax", "strength"} <= set(tables["settings"]["name"])


def test_tables_replace_only_report_files_and_remove_stale_ones(run_report, report_directory, tmp_path):
    directory = shutil.copytree(report_directory / "tables", tmp_path / "tables")
    (directory / "notes.csv").write_text("mine")
    assert run_report("--tables", directory).status == 0
    assert (directory / "notes.csv").read_text() == "mine" and not (directory / "trend.csv").exists()
    (tmp_path / "report.html").unlink()
    for name in ("groups.csv", "topics.csv"):  # A file of the user, and a modified table.
        (directory / name).write_text("mine")
        result = run_report("--tables", directory)
        assert result.status == 1 and name in result.err and "Read " not in result.err
        assert (directory / name).read_text() == "mine" and not (tmp_path / "report.html").exists()
        (directory / name).unlink()


def test_interrupt_writes_nothing(run_report, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("finished")
    monkeypatch.setattr(report_page, "_render_page", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    assert run_report("--tables", tmp_path / "tables").status == 130
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "finished"}


def test_topic_names_propagate_and_rank_limit_is_labeled(cli, report_directory, tmp_path):
    (tmp_path / "edits.toml").write_text('topics = 3\n[names]\n1 = "Our name"\n')
    options = "--edits", tmp_path / "edits.toml", "--by", "group", "--over", "date", "--cluster", "ward"
    fit = "--text", "body", "--strength", 0.5, "--max-rank", 2
    assert (
        cli(
            "report", report_directory / "posts.csv", *fit, *options, "--out", tmp_path / "report.html"
        ).status
        == 0
    )
    files, all_text = decode_page(tmp_path / "report.html")
    for name in ("topics", "terms", "passages", "shares", "groups", "trend", "clusters"):
        assert b"Our name" in files[f"{name}.csv"], name
    assert ">1: Our name</text>" in all_text and "--edits edits.toml" in all_text
    assert "clustered by <b>ward</b>" in all_text and GROUPS[0] not in all_text
    assert (
        "--max-rank none" in all_text and "<b>2</b> rank limit" in all_text and "</b> rank<" not in all_text
    )


@pytest.fixture(scope="module")
def clustered_directory(cli, report_directory, tmp_path_factory):
    """A report from saved topics, with twelve authors in two parties, two of whom write each day."""
    path, table = tmp_path_factory.mktemp("clustered"), pd.read_csv(report_directory / "posts.csv")[["body"]]
    author = np.arange(120) % 12
    table.assign(author=author, party=author % 2, day=author // 2).to_csv(path / "posts.csv", index=False)
    source = report_directory / "posts.csv", "--text", "body", "--model", report_directory / "model.jaxtn"
    assert cli("topics", *source, "-k", 6, "--save-topics", path / "topics.jaxtn").status == 0
    options = (
        "--use-topics",
        path / "topics.jaxtn",
        "--by",
        "party",
        "--over",
        "day",
        "--tables",
        path / "tables",
    )
    result = cli(
        "report", path / "posts.csv", "--text", "body", *options, "--out", path / "report.html", "--json"
    )
    assert result.json()["model"] is None
    return path


def test_report_from_saved_topics_uses_one_clustering(clustered_directory):
    files, all_text = decode_page(clustered_directory / "report.html")
    for name in ("topics", "groups", "trend"):
        assert set(pd.read_csv(io.BytesIO(files[f"{name}.csv"]))["cluster"]) == {"author"}
    assert {"map.csv", "clusters.csv"} <= set(files) and "history.csv" not in files
    assert "does not describe the fit" in all_text and "can be trusted" not in all_text


def test_report_counts_down_weighted_documents(report_directory, tmp_path):
    model = jaxtn.load(report_directory / "model.jaxtn")
    corpus = jaxtn.read_corpus(report_directory / "posts.csv", text="body")
    for model.n_outliers_ in (None, 2):
        write_report(model, corpus, tmp_path / "report.html", topics=3, stability=False)
        assert ("down-weighted: 2." in (tmp_path / "report.html").read_text("utf-8")) == bool(
            model.n_outliers_
        )


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(browser, report_directory):
    """Open the report. On teardown, check that it executed no user text and made no request."""
    pages, errors, requests = [], [], []

    def open_page(directory=report_directory, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((directory / "report.html").as_uri())
        return page

    yield open_page
    assert all(page.evaluate("window.ran") is None for page in pages) and not errors
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {pages[0].url}
    for page in pages:
        page.close()


@pytest.mark.slow
def test_map_is_interactive_and_markup_is_escaped(open_report):
    page = open_report()
    assert page.inner_text("h1") == MARKUP and page.locator("article").count() == 3
    assert page.inner_text("#diagnosis").endswith("so it can be trusted.")
    assert page.locator("#points circle").count() == 120
    page.locator("#points circle").first.dispatch_event("pointerenter")
    assert page.inner_text("#preview p").startswith(f"={MARKUP}")
    page.select_option("#view", "cluster")
    page.locator("#legend button").first.click()
    n_visible = page.locator("#points circle:not(.faded)").count()
    assert 20 < n_visible < 60 and page.inner_text("#matches") == f"{n_visible} of 120 documents"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.slow
def test_search_finds_matching_documents_and_topics(open_report):
    page, word_sets = open_report(), posts(0)["body"].str.findall(r"\w+").map(set)
    matching_rows = [row for row, words in enumerate(word_sets) if {"comet", "kitten"} <= words]
    for query, rows in [
        ("POLICIES", SUFFIX_ROWS),
        ("a comet's kitten", matching_rows),
        ("=007", [7]),
        ("zebra", []),
        ("polic*", SUFFIX_ROWS),
        ("POL", []),
        ("lane", []),  # A part of "planet".
    ]:
        page.fill("#filter", query)
        page.wait_for_selector("#results p")
        assert sorted(page.locator("#documents b bdi").all_inner_texts()) == [
            f"document ={row:03}" for row in rows
        ]
        assert page.locator("#points circle:not(.faded)").count() == len(rows)
    page.fill("#filter", "PLAN")
    assert not page.locator("#results a").count() and page.inner_text("#results button") == "planet"
    page.fill("#filter", "nebula")
    terms = page.inner_text(page.locator("#results a").first.get_attribute("href") + " ol")
    assert "planet" in terms or "comet" in terms


@pytest.mark.slow
def test_list_supports_keyboard_navigation(open_report):
    page = open_report(viewport={"width": 1280, "height": 800})
    page.focus("#order")
    while not page.evaluate("document.activeElement.closest('#documents') !== null"):
        page.keyboard.press("Tab")
    for key, row in [("ArrowDown", 1), ("End", 49), ("ArrowDown", 50), ("ArrowUp", 49)]:
        page.keyboard.press(key)
        assert page.inner_text("#preview cite").startswith(f"document ={row:03} ")
        for box in (page.locator(selector).bounding_box() for selector in ("#preview", ":focus")):
            assert page.locator("nav").bounding_box()["height"] <= box["y"] <= 800 - box["height"]
    assert page.get_attribute("#highlight", "cx") == page.locator("#points circle").nth(49).get_attribute(
        "cx"
    )
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "show-more"


@pytest.mark.slow
def test_clicked_point_stays_selected_until_escape(open_report):
    page = open_report()
    page.click("#points", position={"x": 5, "y": 5})
    selected = page.inner_text("#preview cite")
    for point in page.locator("#points circle").all()[:3]:
        point.dispatch_event("pointerenter")
        assert page.inner_text("#preview cite") == selected
    page.keyboard.press("Escape")
    page.locator("#points circle").nth(4).dispatch_event("pointerenter")
    assert page.inner_text("#preview cite").startswith("document =004 ")


def download_file(page, name):
    with page.expect_download() as download:
        page.click(f"a[download='{name}']")
    return download.value.path()


@pytest.mark.slow
def test_every_drawn_interval_matches_its_table_or_is_marked(open_report, clustered_directory):
    page, n_cut = open_report(clustered_directory), 0
    for topic, rows in pd.read_csv(download_file(page, "trend.csv")).dropna(subset="low").groupby("topic"):
        root = ElementTree.parse(download_file(page, f"trend-{topic}.svg")).getroot()
        ticks = [group for group in root.iterfind(".//{*}g") if group.get("id", "").startswith("ytick")]
        y = [float(tick.find(".//{*}use").get("y")) for tick in ticks]
        to_share = np.poly1d(
            np.polyfit(y, [float(tick.find(".//{*}text").text[:-1]) / 100 for tick in ticks], 1)
        )
        top = to_share(float(root.find(".//{*}clipPath/{*}rect").get("y")))
        paths = root.findall(".//*[@id='intervals']/{*}path")
        bands = [np.array(re.findall(r"-?[\d.]+", path.get("d")), float).reshape(-1, 2) for path in paths]
        marks = [float(mark.get("x")) for mark in root.iterfind(".//*[@id='cuts']//{*}use")]
        for row, band in zip(rows.itertuples(), bands, strict=True):
            drawn = to_share(band[:, 1])
            is_marked = any(band[:, 0].min() < x < band[:, 0].max() for x in marks)
            assert (drawn.min(), min(drawn.max(), top)) == pytest.approx(
                (row.low, min(row.high, top)), abs=1e-4
            )
            assert is_marked == (row.high > top)
            n_cut += is_marked
    assert n_cut
    for name, selector, template in (
        ("groups", "#grid td small", "{:.1f}\u2013{:.1f}"),
        ("topics", "#prevalence td.note", "{:.1f}% to {:.1f}%"),
    ):
        bounds = 100 * pd.read_csv(download_file(page, f"{name}.csv"))[["low", "high"]].to_numpy()
        assert page.locator(selector).all_inner_texts() == [template.format(*pair) for pair in bounds]


@pytest.mark.slow
def test_map_saved_at_phone_width_has_whole_legend(open_report):
    page = open_report(viewport={"width": 360, "height": 700})
    page.select_option("#view", "group")
    root = ElementTree.parse(download_file(page, "map.svg")).getroot()
    labels = [text for text in root.iterfind("{*}text") if text.text in GROUPS]
    positions = [float(re.search(r" ([-\d.]+)\)", label.get("transform"))[1]) for label in labels]
    assert len(labels) == len(GROUPS) and max(positions) < float(root.get("height"))


@pytest.mark.slow
def test_page_fits_mobile_viewport_and_handles_taps(open_report):
    page = open_report(viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.tap("#points", position={"x": 5, "y": 5})
    assert page.inner_text("#preview p").startswith(f"={MARKUP}")
    page.locator("#documents button").nth(2).tap()
    assert page.inner_text("#preview cite").startswith("document =002 ")


@pytest.mark.slow
def test_every_figure_can_be_downloaded(open_report):
    page, texts = open_report(), {}
    assert page.evaluate(
        "[...document.querySelectorAll('figure')].every(f => f.parentNode.querySelector('.save'))"
    )
    for name in ("prevalence", "terms-2", "map", "groups", "trend-0", "convergence"):
        root = ElementTree.parse(download_file(page, f"{name}.svg")).getroot()
        texts[name] = " ".join(root.itertext())
        assert len(root.findall(".//{*}circle")) == 120 * (name == "map")
    assert all(group in texts["groups"] for group in GROUPS) and "date, by month" in texts["trend-0"]
    assert all(term in texts["terms-2"] for term in page.locator("#terms-2 bdi").all_inner_texts())
    assert len(pd.read_csv(download_file(page, "topics.csv"))) == 3


@pytest.mark.slow
def test_print_layout_keeps_every_column(open_report):
    page = open_report(viewport={"width": 700, "height": 900})  # The width of A4 within its margins.
    page.emulate_media(media="print")
    assert [
        text.split()[0] for text in page.locator(".grid th[scope=col]:visible").all_inner_texts()
    ] == GROUPS
    assert page.evaluate(
        "[...document.querySelectorAll('td, th')].every(c => c.getBoundingClientRect().right <= 700)"
    )
    assert page.evaluate("[...document.querySelectorAll('table')].every(table => table.tHead)")
    if shutil.which("pdftotext"):
        printed = subprocess.run(
            ["pdftotext", "-", "-"], input=page.pdf(format="A4"), capture_output=True, check=True
        )
        assert all(group in printed.stdout.decode() for group in GROUPS)
