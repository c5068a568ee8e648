"""LIBSVM text: unpacking, cutting into chunks, parsing, and writing it back."""
