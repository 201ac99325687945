"""Converting rows of cells to documents: header detection, column roles and validation."""
