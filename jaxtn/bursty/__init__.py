"""A mixture of the trace-norm model, Katz's repeat rates and a document's nearest neighbors."""
