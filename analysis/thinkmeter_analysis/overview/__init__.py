"""What is most worth attention."""
