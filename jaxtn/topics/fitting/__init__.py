"""Fitting a topic mixture to counts and their trace-norm model. `fitter.TopicFitter.fit` runs the steps."""
