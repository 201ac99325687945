"""Clusters and classes of documents, built on their embeddings."""
