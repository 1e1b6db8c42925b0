"""The model zoo and the test helpers of `nnvm.testing`.

Layer names and their order are NNVM's, since saved params and seeded weights depend on both.
"""
