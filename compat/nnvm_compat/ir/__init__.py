"""The graph as data: nodes, attribute text, layouts and file formats. Nothing here loads TVM."""
