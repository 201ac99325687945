import warnings
from dataclasses import replace

import numpy as np
import pytest
import Stemmer

from jaxtn import storage
from jaxtn.corpus import Encoder, Tokenizer, read_corpus
from jaxtn.corpus.languages import LANGUAGES

# A sentence in each language, and its content words.
SENTENCES = {
    "arabic": ("هذا العمل في الدولة من أهم ما كان", "العمل الدولة أهم"),
    "bulgarian": ("Това е работа за хората и за държавата", "работа хората държавата"),
    "catalan": ("El mal de la gent és amb els seus drets i aquesta veu", "mal gent drets veu"),
    "chinese": ("我们的工作和他们的国家都很好", "工作 国家 好"),
    "czech": ("Strana a její zprávy jsou také pro nový stát, který už byl", "strana zprávy nový stát"),
    "danish": ("Hvad er et arbejde, hvis jeg ikke havde noget af mit liv", "arbejde liv"),
    "dutch": ("Het werk van de mens is niet voor een staat", "werk mens staat"),
    "english": ("The system of the state is a part of their work", "system state part work"),
    "finnish": ("Työ on elämä, mutta se ei ole valtio ja hän on ihminen", "työ elämä valtio ihminen"),
    "french": ("Le travail est un droit pour les gens dans cette vie", "travail droit gens vie"),
    "german": ("Der Weg ist nicht das Leben und die Arbeit", "weg leben arbeit"),
    "greek": ("Η δουλειά και η ζωή είναι για τους ανθρώπους", "δουλειά ζωή ανθρώπους"),
    "gujarati": ("આ કામ અને જીવન લોકો માટે છે", "કામ જીવન લોકો"),
    "hebrew": ("זה לא רק עבודה של מדינה אבל גם חיים", "עבודה מדינה חיים"),
    "hindi": ("यह घर और काम लोगों के लिए है", "घर काम लोगों"),
    "hungarian": ("Ők és az új cikk nem előtt, hanem a munka után", "új cikk munka"),
    "indonesian": (
        "Rumah kecil itu tidak saja untuk rakyat tapi karena negara yakni",
        "rumah kecil rakyat negara",
    ),
    "italian": ("La vita non è il lavoro che lo stato ha per gli anni", "vita lavoro stato anni"),
    "japanese": ("これは国の仕事ですが、生活もあります", "国 仕事 生活"),
    "korean": ("그리고 우리는 이 나라 및 사람 등 모든 생활", "나라 사람 생활"),
    "malaysian": ("Kerja itu ialah untuk rakyat kerana negara sahaja daripada beliau", "kerja rakyat negara"),
    "norwegian": ("Hva er et arbeid hvis jeg ikke hadde noe av mitt liv", "arbeid liv"),
    "persian": ("این حق مردم است که در کار و زندگی", "حق مردم کار زندگی"),
    "polish": ("To nie jest praca, ale sposób na życie w tym roku", "praca sposób życie roku"),
    "portuguese": ("O estado não é uma casa para os filhos do povo", "estado casa filhos povo"),
    "romanian": ("Acest drept și munca sunt pentru oameni în țară", "drept munca oameni țară"),
    "russian": ("Человек и его жизнь это не только работа", "человек жизнь работа"),
    "slovak": ("Práca nie je pre ľudí, ktorí sú ako štát alebo život", "práca ľudí štát život"),
    "spanish": ("El estado y el trabajo son para los hijos de la gente", "estado trabajo hijos gente"),
    "swedish": ("Det är inte ett arbete för dem och deras liv", "arbete liv"),
    "thai": ("งานของเราและชีวิตที่ไม่มีเงิน", "งาน ชีวิต เงิน"),
    "turkish": ("Bu iş ve hayat bir devlet için değil", "iş hayat devlet"),
    "ukrainian": ("Людина і її життя це не тільки робота", "людина життя робота"),
    "vietnamese": ("Đây là nhà của những người không có tiền và nước", "nhà người tiền nước"),
}


def list_terms(corpus, row=0):
    return [span.term for span in corpus.encoder.spans(corpus.texts[row])]


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_is_detected_and_only_function_words_are_removed(language):
    text, content = SENTENCES[language]
    corpus = read_corpus([text])
    assert corpus.encoder.tokenizer.languages[0] == language
    assert list_terms(corpus) == list_terms(read_corpus([text], language=language)) == content.split()


def test_stop_lists_apply_per_document_language():
    english, german = (
        "The man and his would die for them in the war",
        "Die Schule war nicht in der Stadt und das Haus",
    )
    corpus = read_corpus([english] * 5 + [german, f"{english}. {german}"])
    assert [list_terms(corpus, row) for row in (0, 5, 6)] == [["man", "die", "war"]] + [
        ["schule", "stadt", "haus"]
    ] * 2
    assert (corpus.encoder.encode(corpus.texts) != corpus.counts).nnz == 0


def test_stop_phrase_does_not_remove_its_words_elsewhere(tmp_path):
    text = "New York has new rights. All rights reserved. Something new. York et al. agree"
    expected = ["new", "rights", "new", "york", "agree"]
    phrases = ["New York", "all rights reserved", "et al."]
    (path := tmp_path / "mine.txt").write_text("\n".join(phrases))
    assert list_terms(read_corpus([text], extra_stop_words=phrases)) == expected
    assert read_corpus([text], stop_words=f"auto,{path}").counts.sum() == len(expected)
    tokens = read_corpus([["NEW", "York", "new"], ["York"]], stop_words=phrases)
    assert (tokens.vocabulary.tolist(), tokens.counts.sum()) == (["York", "new"], 2)


def round_trip_version_1(monkeypatch, path, vocabulary, **settings):
    """Save an encoder with only the fields that format version 1 had, and load it."""
    encoder = Encoder(Tokenizer(**settings), np.array(vocabulary, object))
    del vars(encoder)["passage_length"]
    for name in list(vars(encoder.tokenizer))[6:]:
        del vars(encoder.tokenizer)[name]
    with monkeypatch.context() as patch:
        patch.setattr(storage.archive, "FORMAT_VERSION", 1)
        storage.write(path, encoder)
    return storage.read(path)


def test_version_1_encoder_keeps_its_stop_words_and_segmentation(monkeypatch, tmp_path):
    vocabulary = ["govern", "tax passed", "猫吃", "مَعَ", "eacute"]
    encoder = round_trip_version_1(
        monkeypatch, tmp_path / "e", vocabulary, stop_words=frozenset({"bill"}), ngrams=2
    )
    assert encoder.encode(["tax bill, passed govern-\nment 猫吃鱼 مَعَ &eacute;"]).toarray().tolist() == [
        [1] * 5
    ]


@pytest.mark.parametrize("stemmer", ["dutch", "dutch_porter"])
def test_version_1_dutch_encoder_recovers_its_stemmer(monkeypatch, tmp_path, stemmer):
    """PyStemmer 2 gave the name "dutch" to what is now "dutch_porter"."""
    text = (
        "lopen boeken scholen kinderen gemeenten regeringen huizen mogelijkheden straten jaren gewerkt vragen"
    )
    stems = sorted(set(Stemmer.Stemmer(stemmer).stemWords(text.split())))
    encoder = round_trip_version_1(monkeypatch, tmp_path / "e", stems, stem="dutch")
    with pytest.warns(match="did not record"):
        assert encoder.encode([text]).sum() == len(text.split())


def test_different_stemmer_version_warns(tmp_path):
    storage.write(tmp_path / "e", read_corpus(["running cats"], stem="english").encoder)
    encoder = storage.read(tmp_path / "e")
    assert encoder.tokenizer.stemmer_version == Stemmer.version()
    with warnings.catch_warnings(action="error"):
        assert encoder.encode(["runs"]).sum() == 1
    with pytest.warns(match="PyStemmer 2.2.0"):
        replace(encoder.tokenizer, stemmer_version="2.2.0").spans("runs")
