"""VGG, of Simonyan and Zisserman, 2014."""

from nnvm_compat.testing.vgg import get_classifier, get_feature, get_symbol, get_workload

__all__ = ["get_classifier", "get_feature", "get_symbol", "get_workload"]
