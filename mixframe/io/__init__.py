"""Users' frames, arrays and dicts, to cells and back."""
