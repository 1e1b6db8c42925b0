"""The Relay and tensor expressions of TVM 0.6 and 0.7, where a rename is not enough."""
