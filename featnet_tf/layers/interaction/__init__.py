"""Feature interaction layers, written in `keras.ops`."""
