"""What was spent, why it changed, where the month will end, and who pays."""
