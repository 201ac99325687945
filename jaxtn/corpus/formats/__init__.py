"""One reader for each file format. Each returns a Corpus whose texts, if any, are not yet counted."""
