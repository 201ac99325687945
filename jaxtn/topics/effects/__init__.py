"""Effects of metadata on topics, with cluster-robust intervals."""
