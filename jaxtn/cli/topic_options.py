"""The options that the topic commands share, and the fitting or loading of the topics that they describe."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxtn
from jaxtn.cli.fitting import ModelFile, ModelOptions, add_model_options, describe_fit, load_model
from jaxtn.cli.inputs import Input, add_input_options, expand_parameter
from jaxtn.cli.outputs import NoDocuments, Save, save_model

if TYPE_CHECKING:
    from jaxtn.corpus import Corpus
    from jaxtn.topics import Edits, TopicDocuments, Topics

_AUXILIARY_MAX_RANK = 260  # The rank limit of a large fit that only initializes topics.
_DEFAULT_TOPIC_COUNT = 20  # If neither --topics nor --edits sets it.
type InputCheck = Callable[[Corpus], Any]
UseTopics = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use the topics that --save-topics wrote; fit nothing.")
]
By = Annotated[str | None, typer.Option(metavar="COLUMN", help="Compare the topics between these groups.")]
Over = Annotated[str | None, typer.Option(metavar="COLUMN", help="Show trends over these dates or numbers.")]
Period = Annotated[
    str, typer.Option(metavar="NAME", help="hour, day, week, month, quarter, year, decade, or a bin width.")
]
DateFormat = Annotated[
    str | None, typer.Option(metavar="FORMAT", help="Such as %d/%m/%Y, or unix, if the dates are ambiguous.")
]
Keep = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Write this column with the shares. Repeatable.")
]
_CLUSTER_HELP = (
    "For intervals: documents with the same value in this column, such as an author, are not "
    "independent. Default: inferred from the data. none: only passages of one document are dependent."
)
Cluster = Annotated[str | None, typer.Option(metavar="COLUMN", help=_CLUSTER_HELP)]
_TOPICS_HELP = "The number of topics. Default: 20."
_EDITS_HELP = "TOML: seeds, names, merges, splits and drops."
_WITHOUT_HELP = "Exclude the terms specific to these groups."


@dataclass(frozen=True)
class Grouping:
    """The options that name metadata: for the comparisons of prevalence, and to write with the shares."""

    by: By = None
    over: Over = None
    period: Period = "auto"
    date_format: DateFormat = None
    cluster: Cluster = None
    keep: Keep = None

    def get_arguments(self) -> dict[str, Any]:
        """Return the arguments of `prevalence`."""
        arguments = {name: value for name, value in asdict(self).items() if name != "keep"}
        return arguments | {"cluster": False if self.cluster == "none" else self.cluster}

    def list_columns(self) -> list[str]:
        """Return the metadata columns that an output may contain, besides the label."""
        return list(filter(None, [self.by, self.over, *(self.keep or ())]))

    def check_input(self, corpus: Corpus) -> None:
        """Validate the options before a fit."""
        from jaxtn.topics.effects.clusters import find_group_clusters
        from jaxtn.topics.groups import assign_groups, select_named_columns

        select_named_columns(corpus, *(self.keep or ()))
        groups = assign_groups(corpus, self.by, self.over, self.period, self.date_format)
        find_group_clusters(corpus, self.get_arguments()["cluster"], groups)


@dataclass(frozen=True)
class TopicOptions:
    """The input and options of every topic command. `add_topic_options` declares them."""

    data: Input
    fitting: ModelOptions
    model: ModelFile = None
    topics: Annotated[int | None, typer.Option("--topics", "-k", metavar="K", help=_TOPICS_HELP)] = None
    seed_words: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=WORD,...", help="Seed one topic with these words. Repeat for more."),
    ] = None
    edits: Annotated[Path | None, typer.Option(metavar="FILE", help=_EDITS_HELP)] = None
    without: Annotated[str | None, typer.Option(metavar="COLUMN", help=_WITHOUT_HELP)] = None
    save: Save = None
    no_documents: NoDocuments = False

    def read_edits(self) -> Edits:
        """Return the contents of --edits, combined with --seed-words and --without."""
        from jaxtn.topics import Edits

        edits = Edits.read(self.edits) if self.edits else Edits()
        seeds = dict(edits.seeds)
        for value in self.seed_words or []:
            name, _, word_list = value.rpartition("=")
            if not (words := [word.strip() for word in word_list.split(",") if word.strip()]):
                raise ValueError(f"--seed-words requires words, as in immigration=border,visa, not {value!r}")
            seeds[name.strip() or words[0]] = words
        return replace(edits, seeds=seeds, without=self.without or edits.without)

    def load_or_fit_model(
        self, edits: Edits, k: int, check_input: InputCheck = lambda corpus: None, is_auxiliary: bool = False
    ) -> tuple[jaxtn.TraceNormModel, Corpus]:
        """Load --model, or fit one. `check_input`, the seeds and `without` are validated before a fit.

        An auxiliary fit only initializes topics, which need only its leading singular vectors. So its rank is
        limited on a large table, unless it will be saved.
        """
        from jaxtn.topics.fitting.seeds import build_seeds
        from jaxtn.topics.groups import select_named_columns
        from jaxtn.tracenorm.sizing import AUXILIARY_FIT_MAX_CELLS, MAX_UNCAPPED_CELLS

        model = self.model and load_model(self.model, (jaxtn.TraceNormModel,), self.fitting.explicit)
        check_input(corpus := self.data.read_for_model(model) if model else self.data.read())
        select_named_columns(corpus, edits.without or None)
        if not model:
            build_seeds(edits.seeds, corpus, k)
            model = self.fitting.create_model()
            is_large = AUXILIARY_FIT_MAX_CELLS < math.prod(corpus.shape) <= MAX_UNCAPPED_CELLS
            if is_auxiliary and is_large and not self.save and "max_rank" not in self.fitting.explicit:
                model.set_params(max_rank=max(_AUXILIARY_MAX_RANK, 2 * k))
            print(describe_fit(model.fit(corpus)), file=sys.stderr)
        save_model(model, self.save, self.no_documents)
        return model, corpus

    def load_or_fit_topics(
        self, check_input: InputCheck, use_topics: Path | None, is_auxiliary: bool = False
    ) -> tuple[Any, TopicDocuments]:
        """Return the model, or None with `use_topics`, and the input's topics. See `load_or_fit_model`."""
        from jaxtn.estimators.topic_extraction import select_topic_corpus
        from jaxtn.topics.model import MAX_TOPICS, check_count

        edits = self.read_edits()
        if self.topics is not None and edits.topics not in (None, self.topics):
            raise ValueError(f"the edits are for {edits.topics} topics, so --topics cannot be {self.topics}")
        if use_topics:
            topics = self._load_topics(use_topics, edits)
            check_input(corpus := self.data.read_for_model(topics._reader))
            return None, edits.apply(topics).documents(corpus)
        k = (edits.topics or _DEFAULT_TOPIC_COUNT) if self.topics is None else self.topics
        check_count("--topics", k, high=MAX_TOPICS)
        model, corpus = self.load_or_fit_model(edits, k, check_input, is_auxiliary)
        topic_corpus = select_topic_corpus(model, corpus)
        topics = model.topics(k, seeds=edits.seeds, without=edits.without, corpus=topic_corpus)
        return model, edits.apply(topics).documents(corpus)

    def _load_topics(self, path: Path, edits: Edits) -> Topics:
        settings = {"topics": self.topics, "model": self.model, "save": self.save} | self.fitting.explicit
        settings |= {"seed_words": edits.seeds or None, "without": edits.without}
        passed = [name for name, value in settings.items() if value is not None]
        topics = load_model(path, (jaxtn.Topics,), passed, "--use-topics")
        if edits.topics not in (None, len(topics)):
            raise ValueError(f"the edits are for {edits.topics} topics, but {path} has {len(topics)}")
        return topics


def add_topic_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand the command's parameters `options` and, if it has one, `grouping` into their fields."""
    for name, kind in (("grouping", Grouping), ("options", TopicOptions)):
        if name in inspect.signature(command).parameters:
            command = expand_parameter(command, name, inspect.signature(kind).parameters.values(), kind)
    return add_input_options(add_model_options(command))
