"""`Edits`: topic settings and changes, stored in a TOML file so that a run is reproducible."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtn.storage import PathLike
from jaxtn.topics.model import MAX_TOPICS, Topic, Topics, check_count

_SYNTAX = {  # An example of each key, for error messages.
    "topics": "topics = 15",
    "without": 'without = "author"',
    "seeds": '[seeds] and then lines such as immigration = ["border", "immigrants"]',
    "merge": "merge = [[1, 4], [2, 7]]",
    "split": "split = [2]",
    "drop": "drop = [5, 9]",
    "names": '[names] and then lines such as 3 = "Economy", below all the top-level keys',
}


@dataclass(frozen=True)
class Edits:
    """How to fit topics, and what to change in them. All topic numbers are those before any change.

    Args:
        topics: the number of topics.
        without: a column whose group-specific terms are excluded from the topics.
        seeds: names, each with its seed words.
        merge: lists of topics, each of which is merged into one.
        split: topics to split in two.
        drop: topics to remove.
        names: topic names. A merged topic is named by any of its parts; one that is split may have two.

    Example:
        >>> import jaxtn
        >>> from jaxtn.corpus import sample_corpus
        >>> from jaxtn.topics import Edits
        >>> topics = jaxtn.TraceNormModel(1.0).fit(sample_corpus(100)).topics(4)
        >>> Edits(merge=[[0, 1]], drop=[2], names={1: "Both", 3: "Last"}).apply(topics).labels
        ['0: Both', '1: Last']
    """

    topics: int | None = None
    without: str | None = None
    seeds: dict[str, Any] = field(default_factory=dict)
    merge: list[list[Topic]] = field(default_factory=list)
    split: list[Topic] = field(default_factory=list)
    drop: list[Topic] = field(default_factory=list)
    names: dict[Topic, str | list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_valid = {
            "without": isinstance(self.without, str | None),
            "seeds": isinstance(self.seeds, dict) and not set(self.seeds) & set(_SYNTAX),
            "merge": isinstance(self.merge, list) and all(isinstance(group, list) for group in self.merge),
            "split": isinstance(self.split, list),
            "drop": isinstance(self.drop, list),
            "names": isinstance(self.names, dict) and not set(self.names) & set(_SYNTAX),
        }
        if key := next((key for key in is_valid if not is_valid[key]), None):
            raise ValueError(f"invalid {key} = {getattr(self, key)!r}: write {_SYNTAX[key]}")
        if self.topics is not None:
            check_count("topics", self.topics, high=MAX_TOPICS)

    @classmethod
    def read(cls, path: PathLike) -> Edits:
        """Read a TOML file whose keys are the arguments of this class."""
        try:
            values = tomllib.loads(Path(path).read_text("utf-8-sig"))
            if unknown := sorted(set(values) - set(_SYNTAX)):
                raise ValueError(f"the key {unknown[0]!r} is not one of {', '.join(_SYNTAX)}")
            return cls(**values)
        except ValueError as error:
            raise ValueError(f"cannot read the edits in {path}, a TOML file: {error}") from None

    def apply(self, topics: Topics) -> Topics:
        """Return `topics` after the merges, drops, renames and splits."""
        merges = [sorted({topics.number(topic) for topic in group}) for group in self.merge]
        splits, drops = ([topics.number(topic) for topic in group] for group in (self.split, self.drop))
        names: dict[int, Any] = {topics.number(topic): name for topic, name in self.names.items()}
        edited = [*splits, *drops, *(number for group in merges for number in group)]
        if duplicates := [number for number in edited if edited.count(number) > 1]:
            raise ValueError(f"topic {duplicates[0]} is merged, split or dropped more than once")
        originals = list(range(len(topics)))  # The original number of each current topic.
        for group in merges:
            if len(group_names := {str(names.pop(number)) for number in group if number in names}) > 1:
                raise ValueError(f"the merged topics {group} need one name, not {sorted(group_names)}")
            topics = topics.merge([originals.index(number) for number in group], *group_names)
            originals = [number for number in originals if number not in group[1:]]
        if drops:
            topics = topics.drop([originals.index(number) for number in drops])
            originals = [number for number in originals if number not in drops]
        part_names = {number: names.pop(number) for number in splits if isinstance(names.get(number), list)}
        topics = topics.rename({index: names[old] for index, old in enumerate(originals) if old in names})
        for number in splits:
            parts = originals.index(number), topics.n_found
            topics = topics.split(parts[0])
            if number in part_names:
                if len(part_names[number]) != len(parts):
                    raise ValueError(f"split topic {number} needs one name or two, not {part_names[number]}")
                topics = topics.rename(dict(zip(parts, part_names[number], strict=True)))
        return topics
