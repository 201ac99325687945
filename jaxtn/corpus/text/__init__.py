"""Text processing: markup removal, word segmentation, and the stop-word lists."""
