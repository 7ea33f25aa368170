"""One task: why it cost what it did, its audit record and its outcome."""
