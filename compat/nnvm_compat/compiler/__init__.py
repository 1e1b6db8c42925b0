"""From a symbol graph to a deploy graph, a library and params, by way of Relay."""
