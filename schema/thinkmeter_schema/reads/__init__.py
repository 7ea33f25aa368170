"""Every read other than a Query, as a typed function."""
