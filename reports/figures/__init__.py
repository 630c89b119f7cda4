"""The figures, drawn with matplotlib; each comes with its data."""
