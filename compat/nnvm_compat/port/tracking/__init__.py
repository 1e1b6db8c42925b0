"""Files that `verify` copies beside a test run. They import nothing of this project."""
