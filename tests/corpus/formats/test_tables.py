import gzip
import io
import json
import sys

import openpyxl
import pandas as pd
import pytest

from jaxtn.corpus import Corpus, read_beir, read_corpus

TEXTS = ['Cats chase mice, and "dogs" too; often', "NA", "", "=Cafés serve\nfresh coffee daily"]
TABLE = pd.DataFrame(
    {
        "id": ["007", "008", "1e3", "010"],
        "body": TEXTS,
        "group": ["a", "NA", "a", "b"],
        "year": [2019, 2020, 2020, 2021],
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, ROWS = CSV.split("\n", 1)


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus(tmp_path / name, **options)

    return write_and_read


def assert_matches_table(corpus):
    assert corpus.texts == TEXTS
    assert corpus.ids.tolist() == TABLE["id"].tolist()
    assert corpus.metadata.rename(columns=str.lower).to_dict("list") == TABLE[["group", "year"]].to_dict(
        "list"
    )


FILES = {
    "clean.csv": CSV,
    "bom.CSV": "\ufeff" + CSV,
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";"),
    "tabs.csv": TABLE.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "excel.txt": TABLE.to_csv(index=False, sep="\t"),
    "declared.csv": "sep=|\n" + TABLE.to_csv(index=False, sep="|"),
    "title.csv": "Survey, first wave\n\n" + CSV,
    "padded-title.csv": "Survey,,,\nExported:,2024-01-01,,\n,,,\n" + CSV,
    "notes.csv": "Type:,Review,,\n" + CSV,
    "spark.csv": CSV.replace('""', '\\"'),
    "capitals.csv": f"ID, Body ,GROUP,Year\n{ROWS}",
    "blank-rows.csv": f"\n{HEADER}\n,,,\n  \n{ROWS}\n\n",
    "header-again.csv": CSV + HEADER,
    "qualtrics.csv": f'{HEADER}\nId,Your view,Group,Year\n"{{""ImportId"":""a""}}",b,c,d\n{ROWS}',
    "fenced.csv": f"```csv\n{CSV}```\n",
    "lines.jsonl": TABLE.to_json(orient="records", lines=True),
    "records.json": TABLE.to_json(orient="records", indent=2),
    "columns.json": TABLE.to_json(),
    "split.json": TABLE.to_json(orient="split"),
    "lists.json": json.dumps(TABLE.to_dict("list")),
    "wrapped.json": json.dumps({"version": 1, "data": TABLE.to_dict("records")}),
    "table.parquet": TABLE.to_parquet(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("options", [{}, {"text": "BODY", "label": "Group", "id": "id"}])
def test_every_file_variant_matches_the_clean_file(read_content, name, options):
    assert_matches_table(read_content(FILES[name], name, **options))


@pytest.mark.parametrize("name", ["clean.csv", "zipped.csv.gz", "lines.jsonl", "table.parquet"])
def test_standard_input(monkeypatch, name):
    data = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert_matches_table(read_corpus("-"))


def test_workbook_with_a_title_a_second_sheet_and_padded_ids(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["Collected in spring"]}).to_excel(book, sheet_name="Notes", index=False)
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Survey"
        book.sheets["Data"]["B4"] = 7
        book.sheets["Data"]["B4"].number_format = "000"
    assert_matches_table(read_corpus(path))
    assert read_corpus(path, sheet="notes").texts == ["Collected in spring"]
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["Data"])
    book.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        read_corpus(path)


def test_non_utf8_file_requires_encoding(read_content):
    with pytest.raises(ValueError, match=r"line 5 .*--encoding"):
        read_content(CSV.encode("cp1252"))
    assert_matches_table(read_content(CSV.encode("cp1252"), encoding="cp1252"))
    assert_matches_table(read_content(CSV.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("one.csv", 'text\nred, green\n""\nblue, pink\n', ["red, green", "", "blue, pink"]),
        ("one.csv", "remark\nred, green\nblue, pink\n", ["red, green", "blue, pink"]),
        ("one.csv", "My survey\n\nText\nred\nblue\n", ["red", "blue"]),
        ("raw.tsv", 'id\ttext\n1\t"red\n2\tblue\n3\tpink"\n', ['"red', "blue", 'pink"']),
        (
            "paper.csv",
            'n,paper\n1,"On red\nAbstract\nmore words"\n2,blue is a colour\n',
            ["On red\nAbstract\nmore words", "blue is a colour"],
        ),
        (
            "plain.txt",
            "red, green\n\nReview\nblue\u2028pink\n",
            ["red, green", "", "Review", "blue\u2028pink"],
        ),
        ("long.csv", "id,text\n1," + "red " * 50_000, ["red " * 50_000]),
        (
            "nested.jsonl",
            '{"post": {"words": "red and green things"}, "n": 1}\n{"n": 2}',
            ["red and green things", ""],
        ),
        ("indexed.csv", ",answer\n0,good dog runs\n1,NA\n", ["good dog runs", "NA"]),
        ("cases.jsonl", '{"Text": "red"}\n{"text": "blue"}', ["red", "blue"]),
        ("strings.json", '["red", "blue"]', ["red", "blue"]),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:using line")
def test_text_edge_cases(read_content, name, content, texts):
    assert read_content(content, name).texts == texts


def test_columns_can_be_named_and_joined(read_content):
    corpus = read_content(
        "1,Red,green things\n2,Blue,\n", columns=["n", "title", "rest"], text=["title", "rest"]
    )
    assert corpus.texts == ["Red\ngreen things", "Blue"]


def test_metadata_is_numeric_only_if_lossless(read_content):
    corpus = read_content(
        "text;zip;year;price;big;part\nred;01234;NA;1.200,5;1,200;1.1\nblue;98765;2020;3;3;1.10", label="part"
    )
    assert corpus.metadata.fillna(-1).to_dict("list") == {
        "zip": ["01234", "98765"],
        "year": [-1, 2020],
        "price": [1200.5, 3],
        "big": ["1,200", "3"],
        "part": ["1.1", "1.10"],
    }


def test_spellings_of_one_label_are_merged(read_content):
    with pytest.warns(match="'SPORT.' as 'sport'"):
        corpus = read_content("text,kind\nred,sport\nred,SPORT.\nred,sport \nred,Aa\nred,aa", label="kind")
    assert corpus.labels.tolist() == ["sport"] * 3 + ["Aa", "aa"]
    corpus = read_content("text,kind\nred,sport\nred,SPORT.", label="kind", exact_labels=True)
    assert corpus.labels.tolist() == ["sport", "SPORT."]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("name,cat,text,id\n01,1200,0,2.5\n02,3,1,0\n", {}),
        ("cat\ttext\tid\n01\t1200\t0\t2.5\n02\t3\t1\t0\n", {}),
        (";cat;text;id\n01;1.200;0;2,5\n02;3;1;0\n", {}),
        ('id,cat,text,id,Total\n01,"1,200",0,2.5,1202.5\n02,3,1,0,4\nTotal,1203,1,2.5,1206.5\n', {}),
        ("term,01,02\ncat,1200,3\ntext,0,1\nid,2.5,0\n", {"transpose": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:excluded the last")
def test_tables_of_counts(read_content, content, options):
    corpus = read_content(content, **options)
    assert corpus.counts.toarray().tolist() == [[1200, 0, 2.5], [3, 1, 0]]
    assert corpus.ids.tolist() == ["01", "02"] and corpus.vocabulary[:2].tolist() == ["cat", "text"]


def test_a_name_without_spaces_is_not_a_text(read_content):
    corpus = read_content("city,cat,dog\n北京市,1,2\n上海市,3,0\n")
    assert corpus.ids.tolist() == ["北京市", "上海市"] and corpus.vocabulary.tolist() == ["cat", "dog"]
    assert read_content("感想,甲,乙\n今天的天气很好我们在公园散步,1,2\n").texts == [
        "今天的天气很好我们在公园散步"
    ]


def test_dates_as_column_names(read_content):
    corpus = read_content("word,2020-01,2020-02\ncat,2,3\ndog,5,6\n", transpose=True)
    assert (corpus.ids.tolist(), corpus.counts.sum()) == (["2020-01", "2020-02"], 16)


def test_headerless_matrix_keeps_its_first_row(read_content):
    corpus = read_content("1,0,2\n0,3,1\n")
    assert corpus.counts.toarray().tolist() == [[1, 0, 2], [0, 3, 1]] and corpus.vocabulary is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "id,text\n", "empty"),
        ("a.csv", "id,text\n1,red\n2,red, blue\n", "line 3 has 3 cells"),
        ("a.csv", 'id,text\n1,"red\n2,blue\n', "quote in the record at line 2"),
        ("a.csv", "q1,q2\nred and green things,blue and pink things\n", "--text"),
        ("a.csv", "remark,year,stars\ngreat,2020,5\nawful,2021,1\n", "--text"),
        ("a.csv", "book,cat,dog,fish\nWar and Peace,1,2,0\nOf Mice and Men,3,0,1\n", "--format counts"),
        ("a.csv", "ham,see you at noon\nspam,win a big prize\nham,on my way\n", "--columns"),
        ("a.csv", "name,cat,dog\na,1,2\nb,,3\nc,1,1\n", "row 2 of column 'cat'"),
        ("a.csv", "name;cat;dog\na;1.200;2\nb;1;3\n", "thousands"),
        ("a.jsonl", '{"text": "red"}\n{"text": \n', "not valid JSON"),
        ("a.xlsx", "id,text", "not an xlsx"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "truncated"),
        ("a.docx", "red", "--format"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_errors_name_the_cause(read_content, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(content, name)


def test_a_merged_cell_belongs_to_every_row_that_it_spans(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Survey"],
        ["region", "text"],
        ["North", "red"],
        [None, "blue"],
        [None, "pink"],
        [None, "tan"],
    ]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A5")
    book.save(tmp_path / "a.xlsx")
    assert read_corpus(tmp_path / "a.xlsx", label="region").labels.tolist() == ["North"] * 3 + [None]


def test_parquet_structs_and_partitioned_directory(tmp_path):
    posts = [{"text": text, "user": {"name": name}} for text, name in zip(["red", "blue"], "ab", strict=True)]
    pd.DataFrame({"post": posts, "year": [2019, 2020]}).to_parquet(tmp_path / "out", partition_cols=["year"])
    (tmp_path / "out/_SUCCESS").touch()
    corpus = read_corpus(tmp_path / "out", text="post.text")
    assert corpus.texts == ["red", "blue"]
    assert corpus.metadata.to_dict("list") == {"post.user.name": ["a", "b"], "year": [2019, 2020]}


def test_rare_json_fields_are_excluded(read_content):
    lines = [json.dumps({"text": "red cat", "seen": {f"user{n}": n}}) for n in range(5000)]
    with pytest.warns(match="excluded 4,999 rare fields"):
        corpus = read_content("\n".join(lines), "a.jsonl", metadata="seen.user7")
    assert corpus.metadata.shape == (5000, 1) and corpus.metadata.iloc[7, 0] == 7


def test_dataframe_index_becomes_ids():
    counts = pd.DataFrame({"site": ["x", "y"], "cat": [1, 2], "dog": [3, 0]}, index=["b", "a"])
    texts = pd.DataFrame({"text": ["red", "blue"]}, index=counts.index)
    for source in (counts, texts, texts["text"], counts[["cat", "dog"]].astype(pd.SparseDtype(int, 0))):
        assert read_corpus(source).ids.tolist() == ["b", "a"]
    assert Corpus(counts[["cat", "dog"]]).ids.tolist() == ["b", "a"]
    assert read_corpus(texts.set_index([[1, 2], ["p", "q"]])).ids.tolist() == ["1/p", "2/q"]


def test_directory_of_texts(tmp_path):
    for name, text in {
        "pets/1.txt": "cats",
        "pets/2.TXT": "",
        "food/101": "tea",
        ".hidden": "x",
        "a.pdf": "x",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.warns(match="a.pdf"):
        corpus = read_corpus(tmp_path, label="folder")
    assert corpus.ids.tolist() == ["food/101", "pets/1.txt", "pets/2.TXT"]
    assert (corpus.labels.tolist(), corpus.texts) == (["food", "pets", "pets"], ["tea", "cats", ""])


def test_beir(tmp_path):
    (tmp_path / "qrels").mkdir()
    (tmp_path / "corpus.jsonl").write_text(
        '{"_id": "01", "title": "Cats", "text": "purr"}\n{"_id": "2", "text": ""}'
    )
    (tmp_path / "queries.jsonl").write_text(
        '{"_id": "q", "text": "cats"}\n{"_id": "unjudged", "text": "dogs"}'
    )
    (tmp_path / "qrels/dev.tsv").write_text("query-id\tcorpus-id\tscore\r\nq\t01\t2\r\nq\t2\t0\r\n")
    corpus, queries, qrels = read_beir(tmp_path, min_df=1)
    assert (corpus.ids.tolist(), corpus.texts) == (["01", "2"], ["Cats\npurr", ""])
    assert (queries, qrels) == ({"q": "cats"}, {"q": {"01": 2, "2": 0}})
    assert read_corpus(tmp_path).texts == corpus.texts


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "tar.gz"])
def test_compressed_files(tmp_path, suffix):
    TABLE.to_csv(csv_path := tmp_path / f"a.csv.{suffix}", index=False)
    TABLE.to_json(json_path := tmp_path / f"export.{suffix}", orient="records", lines=True)
    assert_matches_table(read_corpus(csv_path))
    assert_matches_table(read_corpus(json_path))
    csv_path.write_bytes(csv_path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"a\.csv.* damaged or truncated"):
        read_corpus(csv_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"mode": "rb"}, {"encoding": "utf-8", "newline": ""}])
def test_open_file_stays_open(tmp_path, options):
    (tmp_path / "a.csv").write_bytes(CSV.encode())
    with open(tmp_path / "a.csv", **options) as file:
        assert_matches_table(read_corpus(file))
        assert not file.closed


@pytest.mark.parametrize(
    "content",
    [
        "great product\nbad service\nfast delivery\n",
        "no comment\nbad service\n",
        "great,pos\nbad,neg\nfine,pos\n",
        "great,5\nbad,1\n",
        "a1,great product\na2,bad service\n",
    ],
)
def test_first_row_that_resembles_the_data_raises(read_content, content):
    with pytest.raises(ValueError, match="--header none"):
        read_content(content)
    assert len(read_content(content, header="none", text=int(content[:2] == "a1"))) == content.count("\n")


def test_first_row_that_only_may_be_a_header_warns(read_content):
    with pytest.warns(match="using line 1 as the header: 'Great'.* --header none"):
        assert read_content("Great\nbad service\n").texts == ["bad service"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "header",
    ["Age of the respondent at the last birthday,Words", "Age,Please describe your last visit to the store"],
)
def test_long_column_name_above_other_types(read_content, header):
    assert len(read_content(f"{header}\n30,the staff were very kind\n41,too many people there\n")) == 2
