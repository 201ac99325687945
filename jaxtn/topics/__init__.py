"""Topics from a fitted model: their terms, shares, edits, passages, prevalence and effects."""

from jaxtn.topics.edits import Edits
from jaxtn.topics.model import TopicDocuments, Topics

__all__ = ["Edits", "TopicDocuments", "Topics"]
