"""Alert rules: what each finds, the states that follow, and the messages that go out."""
