"""Decoding and changing images, under TensorFlow's names."""

from numtensor.codecs.images import *
from numtensor.data.image_folders import ImageDataGenerator
from numtensor.ops.images import *
from numtensor.ops.resizing import ResizeMethod, resize
