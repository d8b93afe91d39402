"""Decoding and changing images, under TensorFlow's names."""

from numtensor.codecs.images import *
from numtensor.data.image_folders import ImageDataGenerator
from numtensor.namespaces import public_names
from numtensor.ops.images import *
from numtensor.ops.resizing import ResizeMethod, resize

__all__ = public_names(globals())
