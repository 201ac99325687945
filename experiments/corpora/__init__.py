"""Building the data directory: `sources` locates the texts, `recipe` splits them, `build` runs both."""
