"""Each benchmark measures its baseline in the same run, checks both answers, and ends with one JSON line."""
