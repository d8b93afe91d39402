"""Decoders and encoders of files: streams, CSV, TFRecord, Examples and images."""
