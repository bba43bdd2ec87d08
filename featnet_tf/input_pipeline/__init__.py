"""Encoded examples behind one protocol: in memory, on disk, in files or in a `tf.data.Dataset`."""
